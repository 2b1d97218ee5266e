//! Reading a tar archive, which is the input itself or what it describes. Nothing is unpacked.
#![no_main]

use std::convert::identity;
use std::io::Read;
use std::path::{Path, PathBuf};

use libfuzzer_sys::fuzz_target;
use stockade_archive::{each_entry, parts_below_root};
use stockade_fuzz::{Pieces, archive_from};

#[derive(Debug, PartialEq)]
struct Seen {
    path: PathBuf,
    link: Option<PathBuf>,
    attributes: Vec<(Vec<u8>, Vec<u8>)>,
    start: usize,
    size: usize,
}

fuzz_target!(|bytes: &[u8]| {
    check(bytes);
    check(&archive_from(bytes));
});

fn check(archive: &[u8]) {
    let entries = read(archive, Some(archive));
    assert_eq!(read(Pieces::new(archive), Some(archive)), entries, "the entries depend on how input is divided");
    assert_eq!(read(archive, None), entries, "the entries depend on whether their content is read");
    if let Some(last) = entries.iter().flatten().last() {
        assert_eq!(read(&archive[..last.start + last.size], None), None, "an archive without its end passes");
    }
}

/// With `whole`, each entry's content is read and compared with its place there.
fn read(archive: impl Read, whole: Option<&[u8]>) -> Option<Vec<Seen>> {
    let mut entries = Vec::new();
    let ending = each_entry(archive, identity, |entry| {
        let (start, size) = (entry.position as usize, entry.size as usize);
        assert!(entry.nanoseconds < 1_000_000_000 && (entry.is_file() || size == 0));
        for part in parts_below_root(&entry.path).unwrap_or_default() {
            assert_eq!(Path::new(part).file_name(), Some(part), "a part is more than a name");
        }
        if let Some(whole) = whole {
            let mut content = Vec::new();
            entry.read_to_end(&mut content)?;
            assert_eq!(content, whole[start..start + size]);
        }
        let (path, link, attributes) = (entry.path.clone(), entry.link.clone(), entry.attributes.clone());
        entries.push(Seen { path, link, attributes, start, size });
        Ok(())
    });
    ending.ok().map(|()| entries)
}
