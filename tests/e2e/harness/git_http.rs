//! Git's smart HTTP protocol, in parts that a server with TLS or authentication can put together differently:
//! [`Server`] accepts connections, [`serve`] speaks HTTP/1.1 on any stream, and [`backend`] answers as git.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use super::command;

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub query: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| &**value)
    }

    /// `user:password`, from basic authentication.
    pub fn login(&self) -> Option<String> {
        let encoded = self.header("authorization")?.strip_prefix("Basic ")?;
        String::from_utf8(base64::Engine::decode(&base64::prelude::BASE64_STANDARD, encoded).ok()?).ok()
    }
}

#[derive(Clone, Debug)]
pub struct Response {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Response {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: Vec::new(), body: body.into() }
    }

    pub fn with_header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }
}

/// Listens on loopback until dropped, with a thread for each connection.
pub struct Server {
    pub port: u16,
    closed: Arc<AtomicBool>,
}

impl Server {
    pub fn http(handler: impl Fn(Request) -> Response + Send + Sync + 'static) -> Self {
        Self::tcp(move |stream| serve(stream, &handler))
    }

    #[allow(clippy::disallowed_methods, reason = "a panic in a test's server must not end the other tests")]
    pub fn tcp(handler: impl Fn(TcpStream) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { port: listener.local_addr().unwrap().port(), closed: Arc::default() };
        let (closed, handler) = (server.closed.clone(), Arc::new(handler));
        thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !closed.load(Ordering::SeqCst)) {
                _ = stream.set_nodelay(true);
                let handler = handler.clone();
                thread::spawn(move || handler(stream));
            }
        });
        server
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.closed.store(true, Ordering::SeqCst);
        _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

/// Answers requests until the client hangs up, which it may do at any point.
pub fn serve(stream: impl Read + Write, handler: impl Fn(Request) -> Response) {
    let mut stream = BufReader::new(stream);
    while let Ok(request) = read_request(&mut stream) {
        let Response { status, headers, body } = handler(request);
        let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let head = format!("HTTP/1.1 {status} Status\r\n{headers}Content-Length: {}\r\n\r\n", body.len());
        let stream = stream.get_mut();
        if stream.write_all(&[head.as_bytes(), &body].concat()).and_then(|()| stream.flush()).is_err() {
            return;
        }
    }
}

fn read_request(stream: &mut impl BufRead) -> io::Result<Request> {
    let first = read_line(stream)?;
    let [method, target, _] = first.split(' ').collect::<Vec<_>>()[..] else {
        return Err(io::ErrorKind::InvalidData.into());
    };
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let headers = read_headers(stream)?;
    let mut request = Request { method: method.into(), path: path.into(), query: query.into(), headers, body: vec![] };
    if request.header("transfer-encoding") == Some("chunked") {
        while let size @ 1.. = u64::from_str_radix(&read_line(stream)?, 16).map_err(io::Error::other)? {
            stream.take(size).read_to_end(&mut request.body)?;
            read_line(stream)?;
        }
        read_line(stream)?;
    } else if let Some(length) = request.header("content-length") {
        stream.take(length.parse().map_err(io::Error::other)?).read_to_end(&mut request.body)?;
    }
    Ok(request)
}

fn read_headers(stream: &mut impl BufRead) -> io::Result<Vec<(String, String)>> {
    let mut headers = Vec::new();
    while let Some((name, value)) = read_line(stream)?.split_once(':') {
        headers.push((name.into(), value.trim().into()));
    }
    Ok(headers)
}

fn read_line(stream: &mut impl BufRead) -> io::Result<String> {
    stream.lines().next().unwrap_or(Err(io::ErrorKind::UnexpectedEof.into()))
}

/// Runs `git http-backend` over the bare repositories below `root`. Anyone may fetch and push.
pub fn backend(root: &Path, request: &Request) -> Response {
    let header = |name| request.header(name).unwrap_or_default();
    let mut child = command("git")
        .arg("http-backend")
        .env("GIT_PROJECT_ROOT", root)
        .envs([("GIT_HTTP_EXPORT_ALL", "1"), ("REMOTE_USER", "test"), ("REQUEST_METHOD", &request.method)])
        .envs([("PATH_INFO", &request.path), ("QUERY_STRING", &request.query)])
        .envs([("CONTENT_TYPE", header("content-type")), ("CONTENT_LENGTH", &request.body.len().to_string())])
        .envs([("HTTP_CONTENT_ENCODING", header("content-encoding")), ("GIT_PROTOCOL", header("git-protocol"))])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let output = thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(&request.body));
        child.wait_with_output().unwrap()
    });
    let mut body = &output.stdout[..];
    let Ok(mut headers) = read_headers(&mut body) else { return Response::new(500, output.stderr) };
    let status = headers.iter().find(|(name, _)| name == "Status").map_or(200, |(_, text)| text[..3].parse().unwrap());
    headers.retain(|(name, _)| name != "Status" && name != "Content-Length");
    Response { status, headers, body: body.into() }
}
