//! Images made from local programs, since a cluster has no registry to pull from.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::json;

use crate::install::{self, CONTROL_PLANE, KUBE_PROXY};
use crate::shell::{self, Run};

pub(crate) const BUSYBOX: &str = "localhost/busybox:e2e";
pub(crate) const PAUSE: &str = "localhost/pause:e2e";
pub(crate) const CHECKPOINTER: &str = "localhost/pod-checkpointer:0.1.0";
pub(crate) const ENTRY_POINT: &str = "/usr/local/bin/pod-checkpointer";
/// kubeadm chooses etcd's flags by this.
pub(crate) const ETCD_TAG: &str = "3.5.16-0";

/// A shell command that does nothing until it is asked to stop.
pub(crate) const IDLE: &str = "trap exit TERM; sleep inf & wait";

/// Go's position-independent programs need the loader, though `ldd` calls them static.
const LOADERS: [&str; 2] = ["/lib64/ld-linux-x86-64.so.2", "/lib/ld-linux-aarch64.so.1"];

/// An image of one layer.
pub(crate) struct Image {
    name: String,
    entry_point: Vec<String>,
    /// Paths in the image, and the files that go there.
    files: Vec<(String, PathBuf)>,
    /// Paths in the image, and what they link to.
    links: Vec<(String, String)>,
}

impl Image {
    /// Laid out as the Dockerfile lays it out.
    pub(crate) fn checkpointer(name: &str, binary: &Path) -> Self {
        Self {
            name: name.to_owned(),
            entry_point: vec![ENTRY_POINT.to_owned()],
            files: vec![(ENTRY_POINT.to_owned(), binary.to_owned())],
            links: vec![("/checkpoint".to_owned(), ENTRY_POINT.to_owned())],
        }
    }

    /// Busybox, running this script unless the pod gives a command.
    pub(crate) fn busybox(name: &str, script: &str) -> Result<Self> {
        let program = shell::on_path("busybox").context("busybox is not installed")?;
        let applets = cmd!(program, "--list").run()?;
        let applets = applets.lines().filter(|applet| *applet != "busybox");
        Ok(Self {
            name: name.to_owned(),
            entry_point: ["sh", "-c", script].map(String::from).into(),
            files: with_libraries("busybox", program)?,
            links: applets.map(|applet| (format!("/bin/{applet}"), "busybox".to_owned())).collect(),
        })
    }

    /// The control plane and kube-proxy, by the names that kubeadm gives them.
    pub(crate) fn kubernetes(version: &str) -> Result<Vec<Self>> {
        let image = |name| {
            Self::of(&format!("{name}:v{version}"), name, install::programs(version).join(name))
        };
        let mut proxy = image(KUBE_PROXY)?;
        proxy.add_iptables()?;
        CONTROL_PLANE.into_iter().map(image).chain([Ok(proxy)]).collect()
    }

    /// All that a master starts with.
    pub(crate) fn of_a_master(version: &str) -> Result<Vec<Self>> {
        let mut images = Self::kubernetes(version)?;
        images.extend([Self::etcd()?, Self::busybox(BUSYBOX, IDLE)?, Self::busybox(PAUSE, IDLE)?]);
        Ok(images)
    }

    fn etcd() -> Result<Self> {
        let program = shell::on_path("etcd").context("etcd is not installed")?;
        Self::of(&format!("etcd:{ETCD_TAG}"), "etcd", program)
    }

    fn of(tag: &str, name: &str, program: PathBuf) -> Result<Self> {
        Ok(Self {
            name: format!("localhost/{tag}"),
            entry_point: Vec::new(),
            files: with_libraries(name, program)?,
            // kubeadm runs some by name, and some from here.
            links: vec![(format!("/usr/local/bin/{name}"), format!("/bin/{name}"))],
        })
    }

    fn add_iptables(&mut self) -> Result<()> {
        const PROGRAM: &str = "xtables-nft-multi";
        self.files.extend(with_libraries(PROGRAM, Path::new("/usr/sbin").join(PROGRAM))?);
        let extensions = format!("/usr/lib/{}-linux-gnu/xtables", std::env::consts::ARCH);
        for extension in shell::entries(extensions) {
            self.files.extend(libraries(&extension)?);
            self.files.push((extension.display().to_string(), extension));
        }
        for family in ["iptables", "ip6tables"] {
            let link = |verb| (format!("/bin/{family}{verb}"), PROGRAM.to_owned());
            self.links.extend(["", "-save", "-restore"].map(link));
        }
        self.files.sort();
        self.files.dedup();
        Ok(())
    }

    /// Writes the image as a Docker archive, in place of the last one, and gives the archive's path.
    pub(crate) fn archive(&self, scratch: &Path) -> Result<PathBuf> {
        let folder = &scratch.join("image");
        cmd!("rm", "-rf", folder).run()?;
        let place = |path: &str| -> Result<PathBuf> {
            let place = folder.join("root").join(path.trim_start_matches('/'));
            fs::create_dir_all(place.parent().context("a file needs a name")?)?;
            Ok(place)
        };
        for (path, source) in &self.files {
            fs::copy(source, place(path)?).with_context(|| format!("copy {}", source.display()))?;
        }
        for (path, target) in &self.links {
            symlink(target, place(path)?)?;
        }
        cmd!("tar", "-cf", "layer.tar", "-C", "root", ".").current_dir(folder).run()?;
        let layer = format!("sha256:{}", shell::sha256_of(&folder.join("layer.tar"))?);
        let config = json!({
            "architecture": install::architecture(),
            "os": "linux",
            "config": {"Env": ["PATH=/usr/local/bin:/bin"], "Entrypoint": self.entry_point},
            "rootfs": {"type": "layers", "diff_ids": [layer]},
        });
        let index =
            json!([{"Config": "config.json", "RepoTags": [self.name], "Layers": ["layer.tar"]}]);
        shell::write(folder.join("config.json"), config.to_string())?;
        shell::write(folder.join("manifest.json"), index.to_string())?;
        cmd!("tar")
            .words("-cf image.tar manifest.json config.json layer.tar")
            .current_dir(folder)
            .run()?;
        Ok(folder.join("image.tar"))
    }
}

fn with_libraries(name: &str, program: PathBuf) -> Result<Vec<(String, PathBuf)>> {
    Ok([libraries(&program)?, vec![(format!("/bin/{name}"), program)]].concat())
}

fn libraries(program: &Path) -> Result<Vec<(String, PathBuf)>> {
    let linked = cmd!("ldd", program).attempt("")?.stdout;
    let libraries = linked.split_whitespace().chain(LOADERS);
    let libraries = libraries.filter(|word| word.starts_with('/') && Path::new(word).exists());
    Ok(libraries.map(|library| (library.to_owned(), library.into())).collect())
}
