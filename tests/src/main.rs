//! The command under another name: cargo gives a test the binaries of its own package only.

fn main() -> std::process::ExitCode {
    cargo_heapcheck::main()
}
