//! Downloads from a mock of the hub on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::project::{Project, assert_fails, succeed};

/// Answers one request. Only the weights suffer the `fault`.
fn answer(mut stream: TcpStream, model: &std::path::Path, fault: &str) -> std::io::Result<()> {
    let mut lines = BufReader::new(stream.try_clone()?).lines().map_while(Result::ok);
    let request = lines.next().unwrap_or_default();
    lines.find(String::is_empty);
    let name = request.split(' ').nth(1).and_then(|path| path.rsplit('/').next()).unwrap_or_default();
    let fault = if name == "model.safetensors" { fault } else { "" };
    let (status, body) = match (std::fs::read(model.join(name)), fault) {
        (_, "429" | "500") => (fault, Vec::new()),
        (_, "page") => ("200", b"<html>Sign in to use this network</html>".repeat(2)),
        (Ok(body), _) => ("200", body),
        _ => ("404", Vec::new()),
    };
    let (tag, commit) = (blake3::hash(&body), "c".repeat(40));
    write!(stream, "HTTP/1.1 {status} Mock\r\nContent-Length: {}\r\nConnection: close\r\n", body.len())?;
    write!(stream, "ETag: \"{tag}\"\r\nX-Repo-Commit: {commit}\r\n\r\n")?;
    if request.starts_with("GET") {
        stream.write_all(&body[..if ["", "page"].contains(&fault) { body.len() } else { body.len() / 2 }])?;
        std::thread::sleep(Duration::from_secs(if fault == "stall" { 20 } else { 0 }));
    }
    Ok(())
}

#[test]
fn a_hub_that_stalls_cuts_off_or_refuses_gives_an_error_and_then_a_clean_run() {
    let calm = Project::with_photos(2);
    calm.json("extract tiny.toml --out out");
    for fault in ["stall", "cut", "429", "500", "page"] {
        let (project, hub, state) =
            (Project::with_photos(2), TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new(fault)));
        let (address, model, shared) = (hub.local_addr().unwrap(), project.path("model"), state.clone());
        std::thread::spawn(move || {
            for stream in hub.incoming().flatten() {
                let (model, fault) = (model.clone(), *shared.lock().unwrap());
                std::thread::spawn(move || answer(stream, &model, fault));
            }
        });
        let command = |seconds: &str| {
            let mut command = project.command("extract tiny.toml --out out --set backbone.model=mock/tiny");
            command.env_remove("HF_HUB_OFFLINE").env("HF_ENDPOINT", format!("http://{address}"));
            command.env("NO_PROXY", "127.0.0.1").env("HF_HUB_DOWNLOAD_TIMEOUT", seconds);
            command
        };
        let cause = if fault == "stall" { "nothing arrived for 2 s" } else { "" };
        assert_fails(&mut command("2"), &["cannot download mock/tiny", cause]);
        *state.lock().unwrap() = "";
        succeed(&mut command("60"));
        assert_eq!(project.results("out"), calm.results("out"), "{fault}");
    }
}

#[test]
fn a_model_that_has_been_fetched_needs_no_network_even_if_it_lacks_its_pixel_statistics() {
    let (project, hub) = (Project::with_photos(2), TcpListener::bind("127.0.0.1:0").unwrap());
    project.write("model/config.json", r#"{"model_type": "dinov2", "num_attention_heads": 3}"#);
    let (address, model) = (hub.local_addr().unwrap(), project.path("model"));
    std::thread::spawn(move || hub.incoming().flatten().for_each(|stream| drop(answer(stream, &model, ""))));
    let command = |out: &str| project.command(&format!("extract tiny.toml --out {out} --set backbone.model=mock/tiny"));
    let mut online = command("first");
    succeed(
        online
            .env_remove("HF_HUB_OFFLINE")
            .env("HF_ENDPOINT", format!("http://{address}"))
            .env("NO_PROXY", "127.0.0.1"),
    );
    succeed(&mut command("second"));
    assert_eq!(project.results("first"), project.results("second"));
}

#[test]
fn a_model_that_cannot_be_used_is_refused_before_its_weights_have_come() {
    for (config, expected) in [
        (r#"{"num_attention_heads": 3, "hidden_act": "relu"}"#, "its activation is relu"),
        (r#"{"num_attention_heads": 3, "model_type": "vit"}"#, "how its pixels were normalised"),
        ("<html>", "no such file"),
    ] {
        let (project, hub) = (Project::with_photos(2), TcpListener::bind("127.0.0.1:0").unwrap());
        project.write("model/config.json", config);
        let (address, model) = (hub.local_addr().unwrap(), project.path("model"));
        // Half of the weights never come.
        std::thread::spawn(move || hub.incoming().flatten().for_each(|stream| drop(answer(stream, &model, "stall"))));
        let mut command = project.command("extract tiny.toml --set backbone.model=mock/tiny");
        command
            .env_remove("HF_HUB_OFFLINE")
            .env("HF_ENDPOINT", format!("http://{address}"))
            .env("NO_PROXY", "127.0.0.1");
        assert_fails(&mut command, &[expected]);
    }
}
