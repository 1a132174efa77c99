//! A command on a real pty, read by a terminal emulator.

use std::fs::File;
use std::io::Read;
use std::os::fd::{FromRawFd, OwnedFd};
use std::process::{Child, Command};
use std::ptr::null_mut;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use super::wait_for;

/// Enough that nothing scrolls away.
const ROWS: u16 = 500;

pub struct Terminal {
    child: Child,
    columns: u16,
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Terminal {
    /// It is the command's stdout and stderr.
    pub fn start(mut command: Command, columns: u16) -> Self {
        let mut size = libc::winsize { ws_row: ROWS, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        let (mut near, mut far) = (0, 0);
        // SAFETY: the pointers are valid or null, and nothing else owns the two new descriptors.
        let (mut near, far) = unsafe {
            assert_eq!(libc::openpty(&mut near, &mut far, null_mut(), null_mut(), &raw mut size), 0);
            for fd in [near, far].iter() {
                libc::fcntl(*fd, libc::F_SETFD, libc::FD_CLOEXEC);
            }
            (File::from_raw_fd(near), OwnedFd::from_raw_fd(far))
        };
        let child = command.env("TERM", "xterm").stdout(far.try_clone().unwrap()).stderr(far).spawn().unwrap();
        let bytes = Arc::new(Mutex::new(Vec::new()));
        let (sink, mut chunk) = (bytes.clone(), [0; 4096]);
        #[allow(clippy::disallowed_methods, reason = "a panic here must fail one test, not end the run")]
        let reader = std::thread::spawn(move || {
            while let Ok(length @ 1..) = near.read(&mut chunk) {
                sink.lock().unwrap().extend(&chunk[..length]);
            }
        });
        Self { child, columns, bytes, reader }
    }

    /// All that was written, with its escape sequences.
    pub fn raw(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into()
    }

    fn screen(&self) -> vt100::Screen {
        let mut parser = vt100::Parser::new(ROWS.try_into().unwrap(), self.columns.try_into().unwrap(), 0);
        parser.process(&self.bytes.lock().unwrap());
        parser.screen().clone()
    }

    /// What is to be seen now. A line that was too long for the terminal is still one line.
    pub fn text(&self) -> String {
        self.screen().contents().trim_end().into()
    }

    /// The ANSI colour of the first place where `text` is to be seen.
    #[track_caller]
    pub fn colour_of(&self, text: &str) -> Option<u8> {
        let screen = self.screen();
        let place = screen.rows(0, self.columns).zip(0..).find_map(|(line, row)| Some((row, line.find(text)?)));
        let (row, column) = place.unwrap_or_else(|| panic!("{text:?} is not in:\n{}", self.text()));
        match screen.cell(row, column as u16).unwrap().fgcolor() {
            vt100::Color::Idx(colour) => Some(colour),
            _ => None,
        }
    }

    #[track_caller]
    pub fn wait_text(&self, part: &str) {
        wait_for(part, || if self.text().contains(part) { Ok(()) } else { Err(self.text()) });
    }

    #[track_caller]
    pub fn exits(mut self, code: i32) -> Self {
        let status = wait_for("the command to exit", || self.child.try_wait().unwrap());
        wait_for("the end of its output", || self.reader.is_finished());
        assert_eq!(status.code(), Some(code), "exit status, after:\n{}", self.text());
        self
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
