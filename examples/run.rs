//! The library's counterpart of `newkind run`: `cargo run --release --example run -- SOURCE OUT [KEY=VALUE]...`

use std::sync::Arc;

use anyhow::{Result, bail};
use newkind::{Cache, Run, Settings, Silent, Stage};

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [source, out, overrides @ ..] = &arguments[..] else { bail!("usage: run SOURCE OUT [KEY=VALUE]...") };
    let mut settings = Settings::for_source(source);
    for assignment in overrides {
        settings.set(assignment)?;
    }
    let summary = Run::open(settings, out, Cache::from_env()?, Arc::new(Silent))?.execute(Stage::Evaluate, &[])?;
    println!("{}", serde_json::to_string_pretty(&summary)?);
    Ok(())
}
