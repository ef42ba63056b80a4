//! Asks `/proc` for absolute paths, which the loader does not keep.

use super::kernel::{self, OwnedFd, syscall};

const BUFFER_BYTES: usize = 16 << 10;

/// Calls `work` with a buffer. The buffer is not on the stack, which may be small.
fn with_buffer<T>(work: impl FnOnce(&mut [u8]) -> Option<T>) -> Option<T> {
    let start = kernel::map_private::<u8>(BUFFER_BYTES)?.as_ptr();
    // SAFETY: the mapping has that many zeroed bytes, and nothing else refers to it.
    let result = work(unsafe { core::slice::from_raw_parts_mut(start, BUFFER_BYTES) });
    // SAFETY: `work` has returned, and its result cannot borrow from the buffer.
    unsafe { kernel::unmap(start, BUFFER_BYTES) };
    result
}

/// Calls `use_path` with the path of the executable.
pub fn with_program_path<T>(use_path: impl FnOnce(&[u8]) -> T) -> Option<T> {
    with_link_target(c"/proc/self/exe", use_path)
}

/// Calls `use_path` with what a symbolic link points to.
pub fn with_link_target<T>(link: &core::ffi::CStr, use_path: impl FnOnce(&[u8]) -> T) -> Option<T> {
    with_buffer(|buffer| {
        let link = link.as_ptr() as usize;
        let arguments = [libc::AT_FDCWD as usize, link, buffer.as_mut_ptr() as usize, BUFFER_BYTES];
        // SAFETY: the kernel writes within the buffer.
        let length = unsafe { syscall(libc::SYS_readlinkat, arguments) }.ok()?;
        buffer.get(..length).map(use_path)
    })
}

/// Calls `use_path` with the path of the file that is mapped at `address`.
pub fn with_path_at<T>(address: usize, use_path: impl FnOnce(&[u8]) -> T) -> Option<T> {
    let maps = OwnedFd::open(c"/proc/self/maps")?;
    with_buffer(|buffer| {
        let mut filled = 0;
        loop {
            let count = maps.read(&mut buffer[filled..]);
            filled += count;
            let whole =
                buffer[..filled].iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
            let mut lines = buffer[..whole].split(|&byte| byte == b'\n');
            if let Some(path) = lines.find_map(|line| path_if_covering(line, address)) {
                return Some(use_path(path));
            }
            if count == 0 {
                return None;
            }
            buffer.copy_within(whole..filled, 0);
            filled -= whole;
        }
    })
}

/// Returns the path in a line of `/proc/self/maps`, if its mapping holds `address`.
fn path_if_covering(line: &[u8], address: usize) -> Option<&[u8]> {
    let mut bounds = line
        .split(|&byte| byte == b'-' || byte == b' ')
        .map(|digits| usize::from_str_radix(core::str::from_utf8(digits).ok()?, 16).ok());
    let range = bounds.next()??..bounds.next()??;
    let path = &line[line.iter().position(|&byte| byte == b'/')?..];
    range.contains(&address).then_some(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_its_spaces() {
        let line = b"7f00-7f80 r-xp 00001000 fe:00 42     /my plug-ins/a.so";
        assert_eq!(path_if_covering(line, 0x7f10), Some(&b"/my plug-ins/a.so"[..]));
        assert_eq!(path_if_covering(line, 0x7f80), None);
        assert_eq!(path_if_covering(b"7f00-7f80 rw-p 00000000 00:00 0", 0x7f10), None);
    }
}
