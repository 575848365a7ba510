//! Whether this binary can be the launcher, which runs in other pods' containers.

use anyhow::{Context, Result, ensure};
use elf::ElfBytes;
use elf::abi::PT_INTERP;
use elf::endian::NativeEndian;

/// This program's own file, unless it needs a loader that another image may lack.
pub(super) fn binary() -> Result<Vec<u8>> {
    let bytes = std::fs::read("/proc/self/exe").context("cannot read our own binary")?;
    let file = ElfBytes::<NativeEndian>::minimal_parse(&bytes).context("our binary is not ELF")?;
    ensure!(
        file.segments().into_iter().flatten().all(|segment| segment.p_type != PT_INTERP),
        "this binary is dynamically linked, so it is not stored as the launcher: it would not start \
         in an image without its libraries. Run the daemon from the image, or from a static build"
    );
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    /// The test program is linked as `cargo install` links ours.
    #[test]
    fn a_dynamically_linked_binary_is_refused() {
        let refusal = super::binary().map(drop).unwrap_err().to_string();
        assert!(refusal.contains("dynamically linked"), "{refusal}");
    }
}
