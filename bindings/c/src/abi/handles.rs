//! The types that handles point to. C sees no more of them than their names.

/// Settings and registered memory, shared by workers.
pub struct ucp_context(());

/// A worker's way to one peer. All endpoints to that peer share one link.
pub struct ucp_ep(());

/// What reaches one registered region of a peer.
pub struct ucp_rkey(());

/// Memory that is open to one-sided access.
pub struct ucp_mem(());

/// A message that a probe has set aside.
pub struct ucp_recv_desc(());

/// The values of `UCX_TLS` and `UCX_NET_DEVICES`, and any `TAGWIRE_*` settings that the client made.
pub struct ucp_config(());

/// What sends, receives and makes progress.
pub struct ucp_worker(());

/// A port on which a worker takes connections.
pub struct ucp_listener(());

/// A caller that waits to be accepted or rejected.
pub struct ucp_conn_request(());
