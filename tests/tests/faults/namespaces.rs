//! A job between two network namespaces, joined by a veth pair. They have no names, and end with their holders.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use osc::{LockKind, Op, Path, Window};
use osc_tests::{Ranks, Transport};

/// Keeps a namespace until its input closes.
struct Holder(Child);

impl Holder {
    fn start() -> Result<Self, String> {
        let mut command = Command::new("unshare");
        command.args(["--net", "sh", "-c", "echo ready; read line"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut holder = Self(command.spawn().map_err(|error| format!("unshare: {error}"))?);
        let ready = BufReader::new(holder.0.stdout.take().unwrap()).lines().next().is_some();
        if ready { Ok(holder) } else { Err("this user may not make a network namespace".into()) }
    }

    fn enter(&self) -> String {
        format!("--net=/proc/{}/ns/net", self.0.id())
    }

    fn run(&self, line: &str) -> Result<String, String> {
        let output = Command::new("nsenter").arg(self.enter()).args(line.split(' ')).output();
        let output = output.map_err(|error| format!("nsenter: {error}"))?;
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        if output.status.success() {
            Ok(text(&output.stdout))
        } else {
            Err(format!("{line}: {}", text(&output.stderr)))
        }
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        drop(self.0.stdin.take());
        let _ = self.0.wait();
    }
}

fn connect() -> Result<[Holder; 2], String> {
    let sides = [Holder::start()?, Holder::start()?];
    sides[0].run(&format!("ip link add osc0 type veth peer name osc0 netns {}", sides[1].0.id()))?;
    for (side, host) in sides.iter().zip(1..) {
        side.run(&format!("ip address add 192.0.2.{host}/30 dev osc0"))?;
        side.run("ip link set osc0 up")?;
        side.run("ip link set lo up")?;
    }
    // libfabric passes over an interface that has no carrier yet.
    let is_up = |side: &Holder| side.run("ip link show osc0").is_ok_and(|text| text.contains("state UP"));
    let came_up = (0..100).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(50));
        sides.iter().all(is_up)
    });
    if came_up { Ok(sides) } else { Err("the veth pair did not come up".into()) }
}

#[test]
fn two_nodes_of_two_ranks_across_veth() {
    const LEN: usize = 1 << 17;
    let mut ranks = Ranks::new(4).on(Transport::TwoNodes).env("FI_TCP_IFACE", "osc0").env("FI_NET_IFACE", "osc0");
    // The ranks run this code too.
    let sides = match std::env::var_os("OSC_TEST_TRANSPORT").is_none().then(connect).transpose() {
        Ok(sides) => sides,
        Err(why) => return osc_tests::skip(&why),
    };
    for (rank, side) in sides.iter().flat_map(|sides| (0..4).map(|rank| (rank, &sides[rank as usize / 2]))) {
        ranks = ranks.wrap(rank, &["nsenter", &side.enter()]);
    }
    ranks.env("FI_PROVIDER", "net,tcp,ofi_rxm").run(|world| {
        let (window, across) = (Window::<u64>::allocate(world, 1 + LEN)?, (world.rank() + 2) % 4);
        assert_eq!((window.path(across)?, window.path(world.rank() ^ 1)?), (Path::Fabric, Path::Mapped));
        let epoch = window.fence()?;
        epoch.put(&vec![world.rank() as u64; LEN], across, 1)?;
        epoch.close()?;
        assert_eq!(window.local().to_vec()[1..], vec![across as u64; LEN]);
        for _ in 0..50 {
            let epoch = window.lock(LockKind::Exclusive, 0)?;
            epoch.put(&[epoch.fetch_and_op(0, 0, 0, Op::NoOp)? + 1], 0, 0)?;
            epoch.unlock()?;
        }
        world.barrier()?;
        assert_eq!(window.lock(LockKind::Shared, 0)?.fetch_and_op(0, 0, 0, Op::NoOp)?, 200);
        Ok(window.free()?)
    });
    for side in sides.iter().flatten() {
        let table = side.run("cat /proc/net/dev").unwrap();
        let received = table.lines().find_map(|line| line.trim().strip_prefix("osc0:")?.split_whitespace().next());
        assert!(received.unwrap().parse::<usize>().unwrap() >= 2 * 8 * LEN, "the data did not cross the link");
    }
}

#[test]
fn a_transfer_may_take_longer_than_the_timeout_on_a_slow_link() {
    const LEN: usize = 3 << 20;
    let mut ranks = Ranks::new(2).on(Transport::TwoNodes).env("FI_TCP_IFACE", "osc0").env("FI_NET_IFACE", "osc0");
    let slow_sides = || {
        let sides = connect()?;
        for side in &sides {
            side.run("tc qdisc add dev osc0 root tbf rate 48mbit burst 256k latency 50ms")?;
        }
        Ok::<_, String>(sides)
    };
    let sides = match std::env::var_os("OSC_TEST_TRANSPORT").is_none().then(slow_sides).transpose() {
        Ok(sides) => sides,
        Err(why) => return osc_tests::skip(&why),
    };
    for (rank, side) in (0..).zip(sides.iter().flatten()) {
        ranks = ranks.wrap(rank, &["nsenter", &side.enter()]);
    }
    // Each way takes 4 s.
    ranks.env("OSC_PEER_TIMEOUT", "2").run(|world| {
        let window = Window::<u64>::allocate(world, LEN)?;
        let mut epoch = window.fence()?;
        let mut data = vec![7; LEN];
        if world.rank() == 0 {
            epoch.put(&data, 1, 0)?;
        }
        epoch.fence()?;
        if world.rank() == 0 {
            data.fill(0);
            epoch.get(&mut data, 1, 0)?;
        }
        epoch.close()?;
        assert!(data.iter().all(|&element| element == 7));
        Ok(window.free()?)
    });
}
