//! The messages of git's upload-pack protocol, versions 0 and 2, that a shallow fetch needs.

use bytes::{Buf, Bytes, BytesMut};
use git2::Oid;

use super::{Failure, Refs};

const FLUSH: &str = "0000";
const DELIMITER: &str = "0001";

#[derive(Debug, PartialEq)]
pub(super) enum Packet {
    Flush,
    Delimiter,
    Data(Bytes),
}

/// Takes the next packet off `buffer`, if all of it has arrived.
pub(super) fn take_packet(buffer: &mut BytesMut) -> Result<Option<Packet>, Failure> {
    let Some(prefix) = buffer.get(..4) else { return Ok(None) };
    let length = str::from_utf8(prefix).ok().and_then(|hex| usize::from_str_radix(hex, 16).ok());
    let length = length.ok_or(Failure::Protocol("a malformed packet"))?;
    if buffer.len() < length {
        return Ok(None);
    }
    buffer.advance(4);
    let packet = match length {
        0 => Packet::Flush,
        1..4 => Packet::Delimiter,
        _ => Packet::Data(buffer.split_to(length - 4).freeze()),
    };
    match &packet {
        Packet::Data(data) if data.starts_with(b"ERR ") => Err(Failure::remote(&data[4..])),
        _ => Ok(Some(packet)),
    }
}

/// What a server says about itself and its refs.
#[derive(Default)]
pub(super) struct Advertisement {
    pub capabilities: ServerCapabilities,
    pub refs: Refs,
}

impl Advertisement {
    /// Takes in one line, keeping only the refs in `names`: a busy repository has hundreds of thousands.
    pub fn read_line(&mut self, line: &[u8], names: &[String]) -> Result<(), Failure> {
        let line = String::from_utf8_lossy(line);
        let line = line.trim_end_matches('\n');
        let (line, offers) = line.split_once('\0').unwrap_or((line, ""));
        self.capabilities.offers.extend(offers.split_whitespace().map(String::from));
        let mut words = line.split(' ');
        match (words.next(), words.next()) {
            (Some("version"), Some("2")) => self.capabilities.version_2 = true,
            (Some(id), Some(name)) if super::refs::is_listed(names, name) => {
                let id = if id.len() == 40 { id.parse().ok() } else { None };
                self.refs.insert(name.into(), id.ok_or(Failure::Protocol("an id that is not SHA-1"))?);
            }
            _ if line == "object-format=sha256" => return Err(Failure::Protocol("an id that is not SHA-1")),
            _ => {
                let features = line.strip_prefix("fetch=").unwrap_or_default();
                self.capabilities.offers.extend(features.split_whitespace().map(String::from));
            }
        }
        Ok(())
    }
}

#[derive(Clone, Default)]
pub(super) struct ServerCapabilities {
    pub version_2: bool,
    offers: Vec<String>,
}

impl ServerCapabilities {
    fn has(&self, name: &str) -> bool {
        self.offers.iter().any(|offer| offer == name)
    }

    /// Says all in one message, with no negotiation: the only commit that we can have is `have`.
    pub fn fetch_request(&self, want: Oid, have: Option<Oid>) -> Result<String, Failure> {
        let mut depth = String::new();
        if self.has("shallow") {
            depth.extend(have.map(|id| line(&format!("shallow {id}"))));
            // Where `have` is then seen to be a parent, git compares only the folders that changed, not all of them.
            depth += &line(if have.is_some() { "deepen 2" } else { "deepen 1" });
        }
        let haves: String = have.map(|id| line(&format!("have {id}"))).into_iter().chain([line("done")]).collect();
        let options = ["thin-pack", "ofs-delta", "no-progress"];
        if self.version_2 {
            let command = line("command=fetch");
            let options = options.map(line).concat();
            let want = line(&format!("want {want}"));
            return Ok(format!("{command}{DELIMITER}{options}{want}{depth}{haves}{FLUSH}"));
        }
        let band = ["side-band-64k", "side-band"].into_iter().find(|band| self.has(band));
        let band = band.ok_or(Failure::Protocol("it has no side-band"))?;
        let options = options.into_iter().chain(["multi_ack_detailed", "shallow", band]).filter(|name| self.has(name));
        let want = line(&format!("want {want} {}", options.collect::<Vec<_>>().join(" ")));
        Ok(format!("{want}{depth}{FLUSH}{haves}"))
    }
}

/// Version 2 only.
pub(super) fn list_request(names: &[String]) -> String {
    let prefixes: String = names.iter().map(|name| line(&format!("ref-prefix {name}"))).collect();
    format!("{}{DELIMITER}{prefixes}{FLUSH}", line("command=ls-refs"))
}

/// The server moves the ref only if it is still at `old`, which is all zeros for one that must not exist.
pub(super) fn push_request(name: &str, old: &str, new: Oid) -> String {
    let command = format!("{old} {new} {name}\0report-status side-band-64k");
    format!("{:04x}{command}{FLUSH}", command.len() + 4)
}

fn line(text: &str) -> String {
    format!("{:04x}{text}\n", text.len() + 5)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fuzz::{mutated, seeded};

    #[test]
    fn a_packet_is_taken_only_when_whole() {
        let mut buffer = BytesMut::from("0007ab");
        assert_eq!(take_packet(&mut buffer).unwrap(), None);
        buffer.extend_from_slice(b"c0000000bERR no\n");
        assert_eq!(take_packet(&mut buffer).unwrap(), Some(Packet::Data("abc".into())));
        assert_eq!(take_packet(&mut buffer).unwrap(), Some(Packet::Flush));
        assert_eq!(take_packet(&mut buffer).unwrap_err().to_string(), "the server says: no");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_any_bytes_are_consumed_or_refused(text in "(00[01][0-9a-f][ -~\0]{0,12}){0,8}") {
            let mut buffer = BytesMut::from(text.as_str());
            let mut left = text.len();
            while let Ok(Some(_)) = take_packet(&mut buffer) {
                prop_assert!(buffer.len() + 4 <= left);
                left = buffer.len();
            }
        }

        #[test]
        fn fuzz_only_wanted_refs_are_kept_and_the_request_is_whole_packets(
            lines in prop::collection::vec(mutated(&[
                "version 2\n",
                "fetch=shallow filter\n",
                &format!("{} HEAD\0side-band-64k shallow ofs-delta\n", "a".repeat(40)),
                &format!("{} refs/tags/v1\n", "b".repeat(40)),
            ]), 0..5),
        ) {
            let names = ["HEAD", "refs/tags/"].map(String::from);
            let mut advertisement = Advertisement::default();
            for sent in lines {
                let _ = advertisement.read_line(sent.as_bytes(), &names);
            }
            prop_assert!(advertisement.refs.keys().all(|name| name == "HEAD" || name.starts_with("refs/tags/")));
            let id: Oid = "c".repeat(40).parse().unwrap();
            let Ok(request) = advertisement.capabilities.fetch_request(id, Some(id)) else { return Ok(()) };
            let mut buffer = BytesMut::from(request.as_str());
            while !buffer.is_empty() {
                prop_assert!(take_packet(&mut buffer).unwrap().is_some());
            }
        }
    }
}
