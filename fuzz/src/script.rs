//! Writes a tar archive from a short text, since a fuzzer would spend its time on checksums and padding.

use tar::Header;

const MAX_ENTRIES: usize = 32;

/// Each line is `KIND,NAME,LINK,MODE,SIZE,CONTENT`, and may end early. The first five go into the header's fields as
/// they are, where an empty mode or size is a valid one. In the content, `|` stands for a line break.
pub fn archive_from(script: &[u8]) -> Vec<u8> {
    let mut archive = Vec::new();
    for line in script.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()).take(MAX_ENTRIES) {
        let mut fields = line.splitn(6, |byte| *byte == b',');
        let [kind, name, link, mode, size, content] = std::array::from_fn(|_| fields.next().unwrap_or_default());
        let mut header = Header::new_ustar();
        header.set_mode(0o755);
        header.set_size(content.len() as u64);
        let raw = header.as_old_mut();
        overwrite(&mut raw.linkflag, kind);
        overwrite(&mut raw.name, name);
        overwrite(&mut raw.linkname, link);
        overwrite(&mut raw.mode, mode);
        overwrite(&mut raw.size, size);
        header.set_cksum();
        archive.extend(header.as_bytes());
        archive.extend(content.iter().map(|byte| if *byte == b'|' { b'\n' } else { *byte }));
        archive.resize(archive.len().next_multiple_of(512), 0);
    }
    archive.extend(stockade_archive::TRAILER);
    archive
}

fn overwrite(field: &mut [u8], with: &[u8]) {
    if !with.is_empty() {
        let length = with.len().min(field.len());
        field.fill(0);
        field[..length].copy_from_slice(&with[..length]);
    }
}
