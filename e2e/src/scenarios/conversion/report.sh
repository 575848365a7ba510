#!/bin/sh
# Writes all that this container sees to /reports/$1, then idles unless $1 ends in -once.

describe() {
  if [ -d "$1" ] && grep -q " $1 " /proc/mounts; then
    # The mode of a volume's top folder is a documented difference.
    echo "mount $1 $(stat -c %u:%g "$1") $(grep " $1 " /proc/mounts | cut -d' ' -f4 | cut -c1-2)"
  elif [ -d "$1" ]; then
    stat -L -c 'folder %n %a %u:%g' "$1"
  elif ! cat "$1" >/dev/null 2>&1; then
    stat -L -c 'unreadable %n %a %u:%g' "$1"
  elif [ "$(head -c 3 "$1")" = eyJ ]; then
    # Two tokens differ in their times and their signatures.
    claims=$(echo "$(cut -d. -f2 "$1" | tr _- /+)==" | base64 -d 2>/dev/null)
    echo "token $(stat -L -c '%n %a %u:%g' "$1") $(echo "$claims" | grep -oE '"(aud":[^]]*|sub":[^,}]*)' | xargs)"
  else
    echo "file $(stat -L -c '%n %a %u:%g' "$1") $(od -An -v -c "$1" | tr -d ' \n')"
  fi
}

{
  echo "user $(id -u) $(id -G) on $(hostname)"
  printf 'argument %s\n' "$@"
  # A checkpoint has another address for the API, and no other Service variable.
  tr '\0\n' '\n~' </proc/$$/environ | sed -e '/^KUBERNETES_/d' -e 's/^/variable /' | sort
  find -L /seen /var/run/secrets -name '..*' -prune -o -print 2>/dev/null | sort |
    while read -r path; do describe "$path"; done
} >"/reports/.$1"
mv "/reports/.$1" "/reports/$1"

case $1 in *-once) exit ;; esac
trap exit TERM
sleep inf &
wait
