fn main() -> std::process::ExitCode {
    let program = std::env::current_exe().unwrap_or_default();
    // SAFETY: no other thread exists yet.
    unsafe { newkind::command(&program, std::env::args_os()) }.into()
}
