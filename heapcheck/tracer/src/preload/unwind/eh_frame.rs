//! Finds the bounds of a loaded module's `.eh_frame_hdr` and `.eh_frame`.
//!
//! Section headers are not loaded, and not every library has its program headers in memory. But
//! both sections describe their own extent: the first has the number of its rows, and each entry of
//! the second starts with its length.

use core::slice;

use gimli::{DwEhPe, constants};

/// The bytes at the start of `.eh_frame_hdr`, which say how the rest is encoded.
#[derive(Clone, Copy)]
#[repr(C)]
struct Encodings {
    version: u8,
    eh_frame_pointer: u8,
    row_count: u8,
    rows: u8,
}

/// The length field of an entry whose real length follows in 64 bits.
const EXTENDED_LENGTH: u32 = u32::MAX;

/// Returns the `.eh_frame_hdr` at `start`, up to the end of its search table. It returns `None` if
/// there is no table, or if a field has no fixed size, which no linker produces.
///
/// # Safety
/// `start` must be the address of that section, in a module that stays loaded during `'a`.
pub unsafe fn header_section<'a>(start: usize) -> Option<&'a [u8]> {
    // SAFETY: every version of the section starts with these four bytes.
    let encodings = unsafe { *(start as *const Encodings) };
    if encodings.version != 1 {
        return None;
    }
    let count_offset = size_of::<Encodings>() + encoded_size(encodings.eh_frame_pointer)?;
    let count_size = encoded_size(encodings.row_count)?;
    let row_size = 2 * encoded_size(encodings.rows)?;
    // SAFETY: the encodings say that the section has a count of this size at this offset.
    let count_bytes = unsafe { bytes_at(start + count_offset, count_size) }?;
    let mut count = [0; size_of::<usize>()];
    count[..count_size].copy_from_slice(count_bytes);
    let table_size = usize::from_le_bytes(count).checked_mul(row_size)?;
    // SAFETY: the section has that many rows after the count.
    unsafe { bytes_at(start, table_size.checked_add(count_offset + count_size)?) }
}

/// Returns the `.eh_frame` at `start`, up to the end of the entry at `entry`. That is enough to
/// read the entry, because the common entry that it refers to always lies before it.
///
/// # Safety
/// Both addresses must come from the `.eh_frame_hdr` of a module that stays loaded during `'a`.
pub unsafe fn section_through<'a>(start: usize, entry: usize) -> Option<&'a [u8]> {
    let offset = entry.checked_sub(start)?;
    // SAFETY: an entry starts with a length of four bytes.
    let entry_size = match unsafe { (entry as *const u32).read_unaligned() } {
        EXTENDED_LENGTH => {
            // SAFETY: this value says that a length of eight bytes follows.
            unsafe { ((entry + 4) as *const usize).read_unaligned() }.checked_add(12)?
        }
        length => length as usize + 4,
    };
    // SAFETY: the entry lies within the section, which is loaded as a whole.
    unsafe { bytes_at(start, offset.checked_add(entry_size)?) }
}

/// Returns the size of a value with this encoding, unless it is omitted or its size varies.
fn encoded_size(encoding: u8) -> Option<usize> {
    match DwEhPe(encoding).format() {
        constants::DW_EH_PE_udata2 | constants::DW_EH_PE_sdata2 => Some(2),
        constants::DW_EH_PE_udata4 | constants::DW_EH_PE_sdata4 => Some(4),
        constants::DW_EH_PE_udata8 | constants::DW_EH_PE_sdata8 | constants::DW_EH_PE_absptr => {
            Some(8)
        }
        _ => None,
    }
}

/// Returns the `length` bytes at `start`, unless the range is null or leaves the address space.
///
/// # Safety
/// Any other range must be readable, and stay unchanged during `'a`.
unsafe fn bytes_at<'a>(start: usize, length: usize) -> Option<&'a [u8]> {
    if start == 0 || start.checked_add(length)? > isize::MAX as usize {
        return None;
    }
    // SAFETY: the range lies within the address space, so the caller guarantees that it is
    // readable.
    Some(unsafe { slice::from_raw_parts(start as *const u8, length) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn header_length(bytes: &[u8]) -> Option<usize> {
        // SAFETY: each test passes a whole section.
        unsafe { header_section(bytes.as_ptr() as usize) }.map(<[u8]>::len)
    }

    #[test]
    fn the_header_ends_with_its_last_row() {
        let mut bytes = [0; 64];
        bytes[..12].copy_from_slice(&[1, 0x1b, 0x03, 0x3b, 0, 0, 0, 0, 3, 0, 0, 0]);
        assert_eq!(header_length(&bytes), Some(12 + 3 * 8));
        bytes[3] = 0x3c;
        assert_eq!(header_length(&bytes), Some(12 + 3 * 16));
    }

    #[test]
    fn a_header_without_a_table_is_of_no_use() {
        assert_eq!(header_length(&[1, 0x1b, 0xff, 0xff, 0, 0, 0, 0]), None);
    }

    #[test]
    fn the_section_ends_with_the_wanted_entry() {
        let mut bytes = [0_u8; 64];
        bytes[8] = 12;
        bytes[24..29].copy_from_slice(&[0xff, 0xff, 0xff, 0xff, 20]);
        let start = bytes.as_ptr() as usize;
        // SAFETY: both entries lie within `bytes`.
        let length = |offset| unsafe { section_through(start, start + offset) }.map(<[u8]>::len);
        assert_eq!((length(8), length(24)), (Some(24), Some(56)));
    }
}
