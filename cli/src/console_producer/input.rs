//! Reading stdin on a thread of its own, with a prompt on a terminal and a progress bar for a file.

use std::{
    fs::File,
    io::{self, IsTerminal, Read, Seek, Write},
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::sync::mpsc;

use super::lines::Lines;

const READ_BYTES: usize = 64 << 10;

/// Whole lines, each ending with LF.
pub(super) struct Chunk {
    pub(super) lines: Vec<u8>,
    /// How much input it took to make them.
    pub(super) input_bytes: usize,
}

/// Starts reading. A blocked read cannot be cancelled, so the thread is left to end with the process.
pub(super) fn read_stdin(max_line_bytes: usize) -> mpsc::Receiver<io::Result<Chunk>> {
    let (sender, receiver) = mpsc::channel(2);
    std::thread::spawn(move || {
        if let Err(error) = read(max_line_bytes, &sender) {
            let _ = sender.blocking_send(Err(error));
        }
    });
    receiver
}

pub(super) fn is_interactive() -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal()
}

fn read(max_line_bytes: usize, sender: &mpsc::Sender<io::Result<Chunk>>) -> io::Result<()> {
    let mut lines = Lines::default();
    let mut buffer = vec![0; READ_BYTES];
    let prompts = is_interactive();
    loop {
        if prompts && lines.partial_bytes() == 0 {
            let _ = io::stdout().write_all(b">").and_then(|()| io::stdout().flush());
        }
        let input_bytes = match io::stdin().read(&mut buffer) {
            Ok(0) => break,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            other => other?,
        };
        if sender.blocking_send(Ok(Chunk { lines: lines.push(&buffer[..input_bytes]), input_bytes })).is_err() {
            return Ok(());
        }
        if lines.partial_bytes() > max_line_bytes {
            return Err(io::Error::other("it is far longer than max.request.size"));
        }
    }
    let _ = sender.blocking_send(Ok(Chunk { lines: lines.finish(), input_bytes: 0 }));
    Ok(())
}

/// How much is left to read, if stdin is a file.
pub(super) fn file_bytes() -> Option<u64> {
    #[cfg(unix)]
    let handle = std::os::fd::AsFd::as_fd(&io::stdin()).try_clone_to_owned();
    #[cfg(windows)]
    let handle = std::os::windows::io::AsHandle::as_handle(&io::stdin()).try_clone_to_owned();
    let mut file = File::from(handle.ok()?);
    let length = file.metadata().ok().filter(|metadata| metadata.is_file())?.len();
    Some(length.saturating_sub(file.stream_position().ok()?))
}

/// It draws only if stderr is a terminal.
pub(super) fn progress_bar(file_bytes: Option<u64>) -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}  {bytes_per_sec}  {msg}");
    match (file_bytes, style) {
        (Some(length), Ok(style)) => ProgressBar::new(length).with_style(style).with_finish(ProgressFinish::Abandon),
        _ => ProgressBar::hidden(),
    }
}
