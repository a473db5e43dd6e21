mod cli;

const CANDLE_SPIN: &str = "CANDLE_BARRIER_POOL_SPIN_LIMIT";

fn main() -> std::process::ExitCode {
    if std::env::var_os(CANDLE_SPIN).is_none() {
        // candle's idle threads spin on the cores that our kernels want, which slows a training step by an eighth.
        // SAFETY: no other thread exists yet.
        unsafe { std::env::set_var(CANDLE_SPIN, "500") };
    }
    cli::main()
}
