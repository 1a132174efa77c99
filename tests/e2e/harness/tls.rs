//! HTTPS under a private CA, and a proxy to reach it through.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::git_http::{Request, Response, Server, serve};
use super::{Run, command, scratch, tool};

/// A CA, and its certificate for 127.0.0.1.
static PKI: LazyLock<(PathBuf, Arc<ServerConfig>)> = LazyLock::new(|| {
    let dir = scratch().keep();
    std::fs::write(dir.join("config"), "[req]\ndistinguished_name=name\n[name]\n").unwrap();
    let issue = |args: &str| {
        let common = "req -config config -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
        Run::of(command(tool("openssl")).current_dir(&dir).args(common.split(' ')).args(args.split(' '))).ok();
    };
    issue("-subj /CN=ca -keyout ca.key -out ca.pem -addext basicConstraints=critical,CA:TRUE");
    issue("-subj /CN=git -keyout git.key -out git.pem -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1");
    let chain = vec![CertificateDer::from_pem_file(dir.join("git.pem")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(dir.join("git.key")).unwrap();
    let builder = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().unwrap();
    (dir.join("ca.pem"), builder.with_no_client_auth().with_single_cert(chain, key).unwrap().into())
});

/// The file to name in `SSL_CERT_FILE`.
pub fn ca_file() -> PathBuf {
    PKI.0.clone()
}

impl Server {
    pub fn https(handler: impl Fn(Request) -> Response + Send + Sync + 'static) -> Self {
        let config = PKI.1.clone();
        Self::tcp(move |stream| {
            serve(StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream), &handler)
        })
    }
}

/// Tunnels connections, to 127.0.0.1 only.
pub struct Proxy {
    pub url: String,
    ports: Arc<Mutex<Vec<u16>>>,
    _server: Server,
}

/// Reads which port a client wants, and says yes.
type Greeting = fn(&mut BufReader<&TcpStream>) -> io::Result<u16>;

impl Proxy {
    /// It takes HTTP's `CONNECT`.
    pub fn new() -> Self {
        Self::start("http", greet_http)
    }

    pub fn socks() -> Self {
        Self::start("socks5", greet_socks)
    }

    fn start(scheme: &str, greet: Greeting) -> Self {
        let ports = Arc::<Mutex<Vec<u16>>>::default();
        let seen = ports.clone();
        let server = Server::tcp(move |client| _ = tunnel(&client, greet, &seen));
        Self { url: format!("{scheme}://127.0.0.1:{}", server.port), ports, _server: server }
    }

    pub fn tunnels_to(&self, port: u16) -> usize {
        self.ports.lock().unwrap().iter().filter(|&&seen| seen == port).count()
    }
}

fn greet_http(client: &mut BufReader<&TcpStream>) -> io::Result<u16> {
    let head: Vec<_> = client.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let port = head.first().and_then(|line| line.strip_prefix("CONNECT 127.0.0.1:")?.split(' ').next()?.parse().ok());
    let port = port.ok_or(io::ErrorKind::InvalidData)?;
    client.get_mut().write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    Ok(port)
}

/// RFC 1928, with no login.
fn greet_socks(client: &mut BufReader<&TcpStream>) -> io::Result<u16> {
    let (mut hello, mut request) = ([0; 2], [0; 10]);
    client.read_exact(&mut hello)?;
    client.read_exact(&mut vec![0; hello[1].into()])?;
    client.get_mut().write_all(&[5, 0])?;
    client.read_exact(&mut request)?;
    let [5, 1, 0, 1, 127, 0, 0, 1, high, low] = request else { return Err(io::ErrorKind::InvalidData.into()) };
    client.get_mut().write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
    Ok(u16::from_be_bytes([high, low]))
}

fn tunnel(mut client: &TcpStream, greet: Greeting, seen: &Mutex<Vec<u16>>) -> io::Result<()> {
    let mut reader = BufReader::new(client);
    let port = greet(&mut reader)?;
    seen.lock().unwrap().push(port);
    let server = TcpStream::connect(("127.0.0.1", port))?;
    std::thread::scope(|scope| {
        scope.spawn(|| (io::copy(&mut reader, &mut &server), server.shutdown(Shutdown::Both)));
        _ = io::copy(&mut &server, &mut client);
        client.shutdown(Shutdown::Both)
    })
}
