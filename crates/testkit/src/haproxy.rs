use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use crate::daemon::Daemon;
use crate::programs;

const CONSOLE: &str = "console.sock";

/// An HAProxy in TCP mode. It deals connections to its servers in turn, and tries the next server
/// when one refuses.
pub struct HaProxy {
    daemon: Daemon,
    port: u16,
}

impl HaProxy {
    /// Starts one in front of these loopback ports, which it calls `servers/s0`, `servers/s1`...
    pub fn start(upstreams: &[u16]) -> Self {
        let daemon = Daemon::new("haproxy", "KILL");
        let console = daemon.folder().join(CONSOLE);
        let servers: String = upstreams
            .iter()
            .enumerate()
            .map(|(index, port)| format!("server s{index} 127.0.0.1:{port}\n"))
            .collect();
        let command = |port| {
            let settings = format!(
                "global\n\
                 maxconn 400\n\
                 noreuseport\n\
                 stats socket {} level admin\n\
                 listen servers\n\
                 mode tcp\n\
                 bind 127.0.0.1:{port}\n\
                 balance roundrobin\n\
                 option redispatch 1\n\
                 timeout connect 10s\n\
                 timeout client 10m\n\
                 timeout server 10m\n\
                 {servers}",
                console.display()
            );
            let mut haproxy = daemon.command(programs::find(&["haproxy"]));
            haproxy.args(["-db", "-f"]).arg(daemon.write("haproxy.cfg", &settings));
            haproxy
        };
        let ready = |_| ask(&console, "show info").is_ok_and(|reply| !reply.is_empty());
        let port = daemon.start(None, command, ready);
        Self { daemon, port }
    }

    /// The port that clients connect to.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Runs a console command such as `disable server servers/s0`, and returns the reply.
    pub fn admin(&self, command: &str) -> String {
        ask(&self.daemon.folder().join(CONSOLE), command).expect("reach HAProxy's console")
    }
}

fn ask(console: &Path, command: &str) -> io::Result<String> {
    let mut stream = UnixStream::connect(console)?;
    stream.write_all(format!("{command}\n").as_bytes())?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply)?;
    Ok(reply)
}
