//! Every test on the proxy ends with a search of twemproxy's logs. This shows that the search works.

use std::io::{Read, Write};
use std::net::TcpStream;

use support::{deployment::Kind, servers::Servers};

#[test]
#[should_panic = "twemproxy was sent what it does not carry"]
fn an_unsupported_command_fails_the_test() {
    let servers = Servers::start(Kind::Proxy);
    let mut proxy = TcpStream::connect((servers.deployment.host.address, 27401)).unwrap();
    proxy.write_all(b"*1\r\n$5\r\nMULTI\r\n").unwrap();
    // twemproxy logs it, and then hangs up.
    let _ = proxy.read(&mut [0]);
}
