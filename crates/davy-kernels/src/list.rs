//! Lists whose length depends on the input. Where the standard library would abort, these fail.

use smallvec::{Array, SmallVec};

use crate::memory::{OutOfMemory, empty_cache};

#[inline]
fn reserve<T>(list: &mut Vec<T>, more: usize) -> Result<(), OutOfMemory> {
    let reserved = list.try_reserve(more).or_else(|_| {
        empty_cache();
        list.try_reserve(more)
    });
    reserved.map_err(|_| OutOfMemory(list.len().saturating_add(more).saturating_mul(size_of::<T>())))
}

/// An empty list that takes `len` items without growing.
#[inline]
pub fn with_room<T>(len: usize) -> Result<Vec<T>, OutOfMemory> {
    let mut list = Vec::new();
    reserve(&mut list, len)?;
    Ok(list)
}

/// As [`with_room`], for a list that is mostly short enough to need no allocation.
#[inline]
pub(crate) fn small_with_room<A: Array>(len: usize) -> Result<SmallVec<A>, OutOfMemory> {
    Ok(if len <= A::size() { SmallVec::new() } else { SmallVec::from_vec(with_room(len)?) })
}

#[inline]
pub fn push<T>(list: &mut Vec<T>, item: T) -> Result<(), OutOfMemory> {
    reserve(list, 1)?;
    list.push(item);
    Ok(())
}

#[inline]
pub fn collect<T>(items: impl IntoIterator<Item = T>) -> Result<Vec<T>, OutOfMemory> {
    let mut items = items.into_iter();
    let (least, most) = items.size_hint();
    let mut list = with_room(least)?;
    if most == Some(least) {
        list.extend(items);
    } else {
        items.try_for_each(|item| push(&mut list, item))?;
    }
    Ok(list)
}

/// Maps an array with a function that can run out of memory.
#[inline]
pub(crate) fn each<T, U, const N: usize>(
    items: [T; N],
    make: impl FnMut(T) -> Result<U, OutOfMemory>,
) -> Result<[U; N], OutOfMemory> {
    let results = items.map(make);
    match results.iter().find_map(|result| result.as_ref().err()) {
        Some(&error) => Err(error),
        None => Ok(results.map(|result| result.expect("none has failed"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn impossible_lengths_are_errors_and_others_are_whole() {
        assert_eq!(collect(0..1_u64 << 57), Err(OutOfMemory(1 << 60)));
        assert_eq!(small_with_room::<[u64; 4]>(usize::MAX), Err(OutOfMemory(usize::MAX)));
        assert_eq!(collect((0..99).filter(|n| n % 3 == 0)), Ok((0..33).map(|n| 3 * n).collect()));
    }
}
