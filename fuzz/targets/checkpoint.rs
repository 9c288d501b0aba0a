//! The containers of checkpoints: zip archives and safetensors. `tests/test_pickle_faults.py` mutates pickles.

#![no_main]

use std::io::Cursor;

use davy_fuzz::accepted;
use davy_io::checkpoint::archive::Archive;
use davy_io::checkpoint::safetensors;

fn read_archive(file: &[u8]) -> Option<()> {
    let mut archive = accepted(Archive::open(Box::new(Cursor::new(file.to_vec()))))?;
    let records = archive.records().clone();
    assert!(records.values().map(|record| record.len).sum::<usize>() <= file.len());
    for (name, record) in records {
        assert!(record.start as usize + record.len <= file.len());
        let length = accepted(archive.read(&name)).map(|storage| storage.nbytes());
        assert_eq!(length, accepted(archive.verify(&name)).map(|()| record.len));
    }
    Some(())
}

/// What is read must give a file that reads the same.
fn read_safetensors(file: &[u8]) -> Option<()> {
    let copy_of = |file: &[u8]| {
        let texts = accepted(safetensors::read_metadata(&mut Cursor::new(file)))?;
        let (tensors, mut copy) = (accepted(safetensors::read(&mut Cursor::new(file)))?, Vec::new());
        safetensors::write(&mut copy, tensors.into_iter().collect(), &texts).unwrap();
        Some(copy)
    };
    let copy = copy_of(file)?;
    assert_eq!(copy_of(&copy), Some(copy));
    Some(())
}

libfuzzer_sys::fuzz_target!(init: davy_fuzz::limit_memory(), |file: &[u8]| {
    read_archive(file);
    read_safetensors(file);
    // The same with the header's length corrected, which a mutation seldom gets right.
    if let Some(end) = file.windows(2).rposition(|pair| pair == b"}}").filter(|&end| end > 8) {
        read_safetensors(&[&(end as u64 - 6).to_le_bytes(), &file[8..]].concat());
    }
});
