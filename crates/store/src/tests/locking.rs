//! Each of the two locks excludes on its own.

use std::fs::File;
use std::path::Path;

use crate::{Disk, Error, SystemDisk};

fn is_locked(path: &Path) -> [bool; 2] {
    [SystemDisk::open(path), SystemDisk::inspect(path, true)]
        .map(|outcome| matches!(outcome, Err(Error::Locked(_))))
}

#[test]
fn either_lock_excludes_the_store_and_the_store_holds_both() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path();
    let disk = SystemDisk::open(path).unwrap();
    assert_eq!(disk.list().unwrap(), []);
    // An earlier release locks only the directory, and another host sees only the file's lock.
    let others = [path, &path.join("lock")].map(|path| File::open(path).unwrap());
    assert!(others.iter().all(|other| other.try_lock().is_err()));
    drop(disk);
    for other in others {
        other.try_lock().unwrap();
        assert_eq!(is_locked(path), [true, true]);
        assert!(SystemDisk::inspect(path, false).is_ok());
    }
    assert!(SystemDisk::open(path).is_ok());
}

#[test]
fn inspecting_creates_nothing_and_excludes_a_writer_on_another_host() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path();
    drop(SystemDisk::inspect(path, true).unwrap());
    assert_eq!(path.read_dir().unwrap().count(), 0);
    let other = File::create(path.join("lock")).unwrap();
    let _inspected = SystemDisk::inspect(path, true).unwrap();
    assert!(other.try_lock().is_err());
}
