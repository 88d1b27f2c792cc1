//! One boot of the simulated machine: the real node, and two queue instances on it.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use buslane_bus::dial;
use buslane_node::simulation::{Options, SimulatedDisk, Simulation};
use buslane_node::{Config, Handle, Node};
use tokio_util::sync::CancellationToken;

use crate::Queue;

const RESERVE: u64 = 2 << 20;
/// What a disk that is not full has free beyond the reserve: on either side of nearly full.
const FREE_SPACE: Range<u64> = (200 << 10)..(500 << 10);

pub(super) struct Machine {
    pub(super) instances: [Queue; 2],
    handle: Handle,
    _node: Node,
}

impl Machine {
    /// Call it on a paused runtime. Dropping that runtime cuts the power.
    pub(super) async fn boot(disk: &SimulatedDisk, now: u64) -> Result<Self, String> {
        // Segments this small roll, checkpoint and compact many times in a short run.
        let mut options = Options::new(fastrand::u64(..));
        (options.smallest_segment, options.largest_segment) = (4 << 10, 32 << 10);
        options.headroom = RESERVE;
        let start = SystemTime::UNIX_EPOCH + Duration::from_millis(now);
        let simulation = Simulation::new(disk.clone(), options, start);
        let node = Node::simulate(Config::new(""), simulation);
        let node = node.map_err(|error| format!("the node does not start: {error}"))?;
        let bus = dial(node.handle()).await.expect("an embedded bus");
        let start = |_| Queue::start(bus.clone(), &[7; 32], CancellationToken::new());
        Ok(Self {
            instances: [0, 1].map(start),
            handle: node.handle(),
            _node: node,
        })
    }

    /// In milliseconds since 1970.
    pub(super) fn now(&self) -> u64 {
        let since_1970 = self.handle.now().duration_since(SystemTime::UNIX_EPOCH);
        since_1970.expect("after 1970").as_millis() as u64
    }

    pub(super) fn has_crashed(&self) -> bool {
        self.handle.failure().is_some()
    }
}

/// Resizes the disk so that it is not full, but soon can be.
pub(super) fn leave_space(disk: &SimulatedDisk) {
    disk.set_capacity(disk.used() + RESERVE + fastrand::u64(FREE_SPACE));
}
