//! What a context handle points to.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};

use tagwire::Transport;
use tagwire_uct::rdma::chosen_port;
use tagwire_uct::tcp::local_addresses;

use crate::abi::ucp_context;
use crate::boundary::Handle;
use crate::pool::ClientArea;

/// Settings and registered memory, shared by workers.
pub(crate) struct Context {
    pub(crate) inner: tagwire::Context,
    pub(crate) client_area: ClientArea,
    pub(crate) has_wakeup: bool,
    pub(crate) name: String,
}

impl Handle for ucp_context {
    type Object = Context;
}

impl Context {
    pub(crate) fn unique_name() -> String {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        format!("tagwire-{}", MADE.fetch_add(1, Ordering::Relaxed))
    }
}

/// UCX's name for the transport that is nearest to ours.
pub(crate) fn ucx_name(transport: Transport) -> &'static std::ffi::CStr {
    match transport {
        Transport::Loopback => c"self",
        Transport::Shm => c"posix",
        Transport::Cma => c"cma",
        Transport::Tcp => c"tcp",
        Transport::Rdma => c"rc_verbs",
        Transport::GpuIpc => c"gpu_ipc",
        _ => c"unknown",
    }
}

impl fmt::Display for Context {
    /// Open MPI parses the `resource` lines to decide whether to use us.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let config = self.inner.config();
        writeln!(f, "# UCP context {}, on Tagwire {}", self.name, env!("CARGO_PKG_VERSION"))?;
        let interfaces = local_addresses(&config.net_devices).unwrap_or_default();
        let mut resources = Vec::new();
        for transport in config.transports.iter().filter(|&it| it != Transport::Mapped) {
            let devices = match transport {
                Transport::Tcp => interfaces.iter().map(|(name, _)| name.clone()).collect(),
                Transport::Rdma => {
                    chosen_port(config).iter().map(|(port, _)| port.to_string()).collect()
                }
                _ => vec!["memory".to_owned()],
            };
            for device in devices {
                let resource = (transport, device);
                if !resources.contains(&resource) {
                    resources.push(resource);
                }
            }
        }
        resources.into_iter().enumerate().try_for_each(|(index, (transport, device))| {
            let name = ucx_name(transport).to_string_lossy();
            writeln!(f, "# resource {index} : md {index} dev {index} flags -- {name}/{device}")
        })
    }
}
