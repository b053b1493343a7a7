//! Shipping to ClickHouse and querying it, against real servers.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::time::Duration;

use crate::support::fleet::Fleet;
use crate::support::{Running, Scratch, assert_has, wait_until};

/// Below the range that the kernel hands out, so that no client takes one before its server does.
fn free_ports<const N: usize>() -> [u16; N] {
    let bind = || TcpListener::bind(("127.0.0.1", fastrand::u16(10_000..30_000))).ok();
    let held: Vec<_> = std::iter::repeat_with(bind).flatten().take(N).collect();
    std::array::from_fn(|at| held[at].local_addr().unwrap().port())
}

fn serve(scratch: &Scratch, line: &str, port: u16) -> Running {
    let server = scratch.start(line);
    wait_until(|| TcpStream::connect(("127.0.0.1", port)).is_ok());
    server
}

fn clickhouse(scratch: &Scratch, name: &str, ports: &[u16]) -> Running {
    let words: Vec<_> = ports.iter().map(u16::to_string).collect();
    serve(
        scratch,
        &format!("$WORKLOADS/../scripts/clickhouse {name} {}", words.join(" ")),
        ports[0],
    )
}

fn address(port: u16) -> String {
    format!("clickhouse://127.0.0.1:{port}")
}

fn ship_and_query(scratch: &Scratch, server: &str) {
    let fleet = Fleet::new(4, 15);
    fleet.write(scratch, false);
    for shipped in ["shipped 60 ", "shipped 0 "] {
        assert_has(&scratch.run(&format!("plumb store ship profiles {server}")).stderr, shipped);
    }
    fleet.assert_answers(scratch, server);
}

#[test]
fn two_shards_give_the_sums_of_the_batches_and_are_mended_by_shipping_again() {
    needs!("clickhouse-server", "curl");
    let (scratch, [one, two, native, other]) = (Scratch::new(), free_ports());
    let _first = clickhouse(&scratch, "one", &[one, native, other]);
    let second = clickhouse(&scratch, "two", &[two, other, native]);
    let (one, two) = (address(one), address(two));
    scratch.refuses(&format!("plumb report -i {one}"), "`plumb store create`");
    scratch.refuses(&format!("plumb store create --cluster none {one}"), "no cluster none");
    scratch.refuses(&format!("plumb store create --cluster all {one}"), "name each node");
    scratch.run(&format!("plumb store create --cluster all {one} {two}"));
    ship_and_query(&scratch, &one);
    scratch.run("ls -d {one,two}/data/data/plumb/{samples,stacks}_local/2026*");
    for table in ["samples", "stacks"] {
        let sql = format!("ALTER TABLE plumb.{table}_local DROP PARTITION '2026-03-02'");
        scratch.run(&format!(
            "curl -sf --noproxy '*' -d \"{sql}\" {}",
            one.replace("clickhouse", "http")
        ));
        let query = format!("plumb report -i {one} --since 2026-03-02T00:00Z");
        assert_has(&scratch.try_run(&query).stderr, "the server lacks");
        scratch.run(&format!("plumb store ship profiles {one}"));
        Fleet::new(4, 15).assert_answers(&scratch, &two);
    }
    // Half an answer would pass for a whole one.
    drop(second);
    scratch.refuses(&format!("plumb report -i {one}"), "the server says");
}

#[test]
fn a_current_release_takes_the_same_sql() {
    needs!("chdb");
    let (scratch, [port]) = (Scratch::new(), free_ports());
    let _server = serve(&scratch, &format!("python3.12 $PROGRAMS/chdb_server.py {port}"), port);
    scratch.run(&format!("plumb store create {}", address(port)));
    ship_and_query(&scratch, &address(port));
}

#[test]
fn tls_is_verified_and_passwords_stay_out_of_sight() {
    needs!("clickhouse-server", "openssl");
    let (scratch, [port, native]) = (Scratch::new(), free_ports());
    scratch.run(
        "mkdir db; key='-newkey rsa:2048 -nodes -x509'
        openssl req $key -subj /CN=authority -keyout ca.key -out ca.pem
        openssl req $key -subj /CN=server -keyout db/key.pem -out db/cert.pem -CA ca.pem -CAkey ca.key \\
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:false
        printf 's3cret word\\r\\n' >password",
    );
    let _server = clickhouse(&scratch, "db", &[port, native]);
    let create = format!("plumb store create clickhouses://127.0.0.1:{port}");
    let trusting = "SSL_CERT_FILE=ca.pem CLICKHOUSE_USER=writer";
    scratch.refuses(&create, "certificate");
    scratch.refuses(
        &format!("{trusting} {}", create.replace("127.0.0.1", "localhost")),
        "certificate",
    );
    scratch.run(&format!("{trusting} CLICKHOUSE_PASSWORD_FILE=password {create}"));
    scratch.run(&format!("{trusting} CLICKHOUSE_PASSWORD='s3cret word' {create}"));
    let inline = "clickhouse://writer:s3cret@127.0.0.1:1";
    for line in [
        format!("{trusting} CLICKHOUSE_PASSWORD=s3cret {create}"),
        format!("plumb store create {inline}"),
        format!("plumb store ship . {inline}"),
        format!("plumb report -i {inline}"),
        format!("plumb report -i {}", inline.replace("clickhouse", "https")),
        format!("plumb diff {inline} {inline}"),
        format!("plumb collect --ship {inline} true"),
        format!(
            "printf '[session-a]\\ncollect=--ship {inline} -- true' >conf; plumb daemon --config conf --base b start"
        ),
    ] {
        let said = scratch.try_run(&line).stderr;
        assert!(said.contains("CLICKHOUSE_PASSWORD") && !said.contains("s3cret"), "{line}: {said}");
    }
}

/// Passes requests on, but keeps the answers to those with these numbers from their client.
fn lose_answers(server: u16, lost: &'static [usize]) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for (number, client) in listener.incoming().flatten().enumerate() {
            let Ok(server) = TcpStream::connect(("127.0.0.1", server)) else { continue };
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    let _ = std::io::copy(&mut &client, &mut &server);
                    server.shutdown(Shutdown::Both)
                });
                let mut answer = [0; 4096];
                while let Ok(len @ 1..) = (&server).read(&mut answer)
                    && !lost.contains(&number)
                    && (&client).write_all(&answer[..len]).is_ok()
                {}
                let _ = client.shutdown(Shutdown::Both);
            });
        }
    });
    port
}

fn waiting(scratch: &Scratch) -> usize {
    scratch.try_run("find profiles/outbox -name '[0-9]*'").stdout.lines().count()
}

#[test]
fn a_batch_counts_once_whichever_answer_is_lost() {
    needs!("clickhouse-server", "sampling");
    let (scratch, [port, native]) = (Scratch::new(), free_ports());
    let (_server, server) = (clickhouse(&scratch, "db", &[port, native]), address(port));
    scratch.run(&format!("plumb store create {server}"));
    let mut fleet = Fleet::new(2, 5);
    fleet.0.retain(|batch| batch.header.host == "host1");
    fleet.write(&scratch, true);
    // An attempt has three requests. These are the first of one, the second of the next, and the last of the third.
    let proxy = address(lose_answers(port, &[0, 2, 5]));
    let collect = format!(
        "plumb collect --host host1 --keep 40000d --ship-every 400d --ship {proxy} -e dummy true"
    );
    for visible in [false, false, true] {
        assert_has(&scratch.run(&collect).stderr, "profiles wait in the store");
        let is_visible = scratch.try_run(&format!("plumb report -i {server}")).status.success();
        assert_eq!((waiting(&scratch), is_visible), (5, visible));
    }
    scratch.run(&collect);
    assert_eq!(waiting(&scratch), 0);
    assert_eq!(scratch.stacks(&format!("-i {server}")).weight(""), fleet.period(|_, _| true));
    assert_has(&scratch.run(&format!("plumb report -i {server}")).stderr, "lost 5 samples");
}

#[test]
fn totals_are_exact_though_daemon_and_server_are_killed() {
    needs!("clickhouse-server", "sampling", "gcc");
    let (scratch, ports @ [port, _]) = (Scratch::with_split(""), free_ports());
    let (mut running, server) = (clickhouse(&scratch, "db", &ports), address(port));
    scratch.run(&format!("plumb store create {server}"));
    let work = scratch.start("nice ./split 100000000");
    let flags =
        format!("-p {} -F 499 --interval 1s --ship {server} --store ../../profiles", work.0.id());
    scratch.run(&format!(
        "printf '[daemon]\\nbase=base\\n[session-a]\\ncollect={flags}' >~/.perfconfig"
    ));
    let collector = "$(plumb daemon -x | sed -n '2s/,.*//p')";
    for round in 0..4 {
        let daemon = scratch.start("plumb daemon start --foreground");
        wait_until(|| scratch.try_run("plumb daemon ping").status.success());
        // The server holds still until a request is under way, and then has a moment to work on it.
        running.signal(rustix::process::Signal::STOP);
        let is_connected = format!("ss -Htnp dport = {port} | grep pid={collector},");
        wait_until(|| scratch.try_run(&is_connected).status.success());
        let pid = scratch.run(&format!("echo {collector}")).stdout;
        running.signal(rustix::process::Signal::CONT);
        std::thread::sleep(Duration::from_millis(round * 4));
        if round % 2 == 0 {
            drop(running);
            running = clickhouse(&scratch, "db", &ports);
        }
        plumb_sys::send_signal(pid.trim().parse().unwrap(), 9).unwrap();
        drop(daemon);
    }
    drop(work);
    wait_until(|| {
        scratch.try_run(&format!("plumb collect --ship {server} -e dummy true"));
        waiting(&scratch) == 0
    });
    let [local, remote] =
        ["profiles", &server].map(|it| scratch.stacks(&format!("-i {it} --by minute")).0);
    assert!(!local.is_empty());
    assert_eq!(local, remote);
}
