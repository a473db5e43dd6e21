//! Files from the Hugging Face hub, kept in the cache that its own tools use.
//!
//! hf-hub names the folders and finds the token. Its clients have no timeout, and the small one fails on mirrors that
//! give a file's commit only in answer to HEAD, so the requests are made here.

use std::env;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{RecvTimeoutError, sync_channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hf_hub::{Cache, Repo};
use ureq::config::RedirectAuthHeaders;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body, http};

use super::checkpoint::PREPROCESSOR;
use crate::progress::{Reporter, go_on};
use crate::store::{remove_unfinished, replace_file};

const MEGABYTE: u64 = 1_000_000;

type Inspect<'a> = &'a dyn Fn(&[u8]) -> Result<bool>;

/// One commit of a model.
pub struct Snapshot<'a> {
    id: &'a str,
    commit: String,
    folder: PathBuf,
    reporter: &'a dyn Reporter,
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn home() -> PathBuf {
    let caches = variable("XDG_CACHE_HOME").map_or(dirs::home_dir().unwrap_or_default().join(".cache"), PathBuf::from);
    variable("HF_HOME").map_or(caches.join("huggingface"), PathBuf::from)
}

fn is_offline() -> bool {
    variable("HF_HUB_OFFLINE").is_some_and(|on| ["1", "true", "yes", "on"].contains(&&*on.to_lowercase()))
}

fn patience() -> Duration {
    Duration::from_secs(variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|text| text.parse().ok()).unwrap_or(60))
}

#[allow(deprecated, reason = "the other provider, which adds post-quantum key exchange, takes over a minute to build")]
fn request(method: &str, id: &str, revision: &str, file: &str) -> Result<http::Response<Body>, ureq::Error> {
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
    let tls = tls.unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into()).build();
    let config = Agent::config_builder().tls_config(tls).redirect_auth_headers(RedirectAuthHeaders::SameHost);
    let config = config.timeout_connect(Some(patience())).timeout_recv_response((method == "HEAD").then(patience));
    let endpoint = variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
    let url = format!("{}/{id}/resolve/{revision}/{file}", endpoint.trim_end_matches('/'));
    let mut request = http::Request::builder().method(method).uri(url);
    if let Some(token) = variable("HF_TOKEN").or_else(|| Cache::new(home().join("hub")).token()) {
        request = request.header("Authorization", format!("Bearer {token}"));
    }
    Agent::from(config.build()).run(request.body(())?)
}

impl<'a> Snapshot<'a> {
    /// Without a `commit`, the one of the main branch that is on disk, or else the one that the hub gives `file`.
    pub fn find(id: &'a str, commit: Option<&str>, file: &str, reporter: &'a dyn Reporter) -> Result<Self> {
        let (root, repo) = (variable("HF_HUB_CACHE").map_or(home().join("hub"), PathBuf::from), Repo::model(id.into()));
        let folder = root.join(repo.folder_name());
        let is_commit = |text: &String| text.len() == 40 && text.bytes().all(|digit| digit.is_ascii_hexdigit());
        let commit =
            match commit.map(String::from).or(fs::read_to_string(folder.join("refs/main")).ok()).filter(is_commit) {
                Some(commit) => commit,
                None => {
                    ensure!(!is_offline(), "it is not on disk, and HF_HUB_OFFLINE is set");
                    let answer = request("HEAD", id, "main", file)?;
                    let named = answer.headers().get("x-repo-commit").and_then(|value| value.to_str().ok());
                    let commit = named.map(String::from).filter(is_commit).context("the hub names no commit")?;
                    Cache::new(root).repo(repo).create_ref(&commit)?;
                    commit
                }
            };
        Ok(Self { id, folder, commit, reporter })
    }

    /// None if the model lacks a file that it may lack, which is remembered. `inspect` is shown a download as it grows,
    /// until it says that it has seen enough.
    pub fn get(&self, file: &'static str, inspect: Inspect) -> Result<Option<PathBuf>> {
        let [files, lacking] = ["snapshots", ".no_exist"].map(|name| self.folder.join(name).join(&self.commit));
        let path = files.join(file);
        if !path.exists() && !lacking.join(file).exists() {
            ensure!(!is_offline(), "its {file} is not on disk, and HF_HUB_OFFLINE is set");
            [&files, &lacking].into_iter().try_for_each(fs::create_dir_all)?;
            let lock = File::create(self.folder.join(".lock"))?;
            lock.lock()?;
            remove_unfinished(&files)?;
            // Another run may have fetched it meanwhile.
            let fetched =
                if path.exists() { Ok(()) } else { replace_file(&path, |into| self.download(file, into, inspect)) };
            self.reporter.end();
            match fetched.as_ref().map_err(|error| error.downcast_ref()) {
                Err(Some(ureq::Error::StatusCode(404))) if file == PREPROCESSOR => fs::write(lacking.join(file), "")?,
                _ => fetched?,
            }
        }
        Ok(path.exists().then_some(path))
    }

    fn download(&self, file: &'static str, into: &Path, inspect: Inspect) -> Result<()> {
        let ((sender, pieces), id, commit) = (sync_channel(64), self.id.to_string(), self.commit.clone());
        // A read cannot time out, so it is made on a thread that is left behind if it stalls.
        let reader = std::thread::spawn(move || -> Result<()> {
            let body = request("GET", &id, &commit, file)?.into_body();
            let (total, mut body, mut piece) = (body.content_length().unwrap_or(0), body.into_reader(), [0; 1 << 16]);
            while let count @ 1.. = body.read(&mut piece)? {
                sender.send((total, piece[..count].to_vec()))?;
            }
            Ok(())
        });
        let (mut out, mut done, mut heard) = (File::create(into)?, 0, Instant::now());
        let mut head = Some(Vec::new());
        loop {
            go_on(self.reporter)?;
            ensure!(
                heard.elapsed() < patience(),
                "nothing arrived for {} s (HF_HUB_DOWNLOAD_TIMEOUT)",
                patience().as_secs()
            );
            match pieces.recv_timeout(Duration::from_millis(100)) {
                Ok((total, piece)) => {
                    if done == 0 && total >= MEGABYTE {
                        self.reporter.note(&format!("downloading {} MB of {}", total / MEGABYTE, self.id));
                        self.reporter.begin("download, MB", 0, (total / MEGABYTE) as usize);
                    }
                    out.write_all(&piece)?;
                    if let Some(bytes) = &mut head {
                        bytes.extend(&piece);
                        if inspect(bytes)? {
                            head = None;
                        }
                    }
                    self.reporter.advance(((done + piece.len() as u64) / MEGABYTE - done / MEGABYTE) as usize);
                    (done, heard) = (done + piece.len() as u64, Instant::now());
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break reader.join().ok().context("the download stopped")??,
            }
        }
        ensure!(
            head.is_none(),
            "what came as its {file} is no such file; a proxy may have answered in the hub's place"
        );
        Ok(())
    }
}
