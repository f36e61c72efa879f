// UCX's C interface, as far as Tagwire offers it. Generated from bindings/c/src: do not edit.

#ifndef TAGWIRE_UCP_H
#define TAGWIRE_UCP_H

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/types.h>

// What a ucs_status_ptr_t holds.
#define UCS_PTR_IS_ERR(pointer) ((uintptr_t)(pointer) >= (uintptr_t)UCS_ERR_LAST)
#define UCS_PTR_IS_PTR(pointer) ((uintptr_t)(pointer) - 1 < (uintptr_t)UCS_ERR_LAST - 1)
#define UCS_PTR_STATUS(pointer) \
  ((ucs_status_t)(UCS_PTR_IS_PTR(pointer) ? UCS_INPROGRESS : (intptr_t)(pointer)))
#define UCS_STATUS_PTR(status) ((void *)(intptr_t)(status))

// The datatypes that need no ucp_dt_create_generic.
#define ucp_dt_make_contig(size) ((ucp_datatype_t)(size) << UCP_DATATYPE_SHIFT | UCP_DATATYPE_CONTIG)
#define ucp_dt_make_iov() ((ucp_datatype_t)UCP_DATATYPE_IOV)
#define ucp_dt_make_sgl() ((ucp_datatype_t)UCP_DATATYPE_SGL)

// ucp_init(params, config, context) is ucp_init_version for this header's version.
#define ucp_init(...) ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, __VA_ARGS__)

// Give the handler an endpoint to reply on.
#define UCP_AM_SEND_FLAG_REPLY (1 << 0)

// Call the handler only once the payload is there.
#define UCP_AM_SEND_FLAG_EAGER (1 << 1)

// Keep the payload until the handler asks for it.
#define UCP_AM_SEND_FLAG_RNDV (1 << 2)

// Makes no difference: the header is always copied at once.
#define UCP_AM_SEND_FLAG_COPY_HEADER (1 << 3)

// For a handler. Makes no difference: messages are always whole.
#define UCP_AM_FLAG_WHOLE_MSG (1 << 0)

// For a handler. Makes no difference: payloads may always be kept.
#define UCP_AM_FLAG_PERSISTENT_DATA (1 << 1)

// Selects `reply_ep`.
#define UCP_AM_RECV_ATTR_FIELD_REPLY_EP (1 << 0)

// `data` is the payload, which returning `UCS_INPROGRESS` keeps.
#define UCP_AM_RECV_ATTR_FLAG_DATA (1 << 16)

// `data` only names the payload, for `ucp_am_recv_data_nbx`.
#define UCP_AM_RECV_ATTR_FLAG_RNDV (1 << 17)

// Tells a `ucp_am_callback_t` that returning `UCS_INPROGRESS` keeps the payload.
#define UCP_CB_PARAM_FLAG_DATA (1 << 0)

// Selects `id`.
#define UCP_AM_HANDLER_PARAM_FIELD_ID (1 << 0)

// Selects `flags`.
#define UCP_AM_HANDLER_PARAM_FIELD_FLAGS (1 << 1)

// Selects `cb`.
#define UCP_AM_HANDLER_PARAM_FIELD_CB (1 << 2)

// Selects `arg`.
#define UCP_AM_HANDLER_PARAM_FIELD_ARG (1 << 3)

// The major version of the UCP interface that this library offers.
#define UCP_API_MAJOR 1

// Its minor version.
#define UCP_API_MINOR 22

// The room for a name, with its final zero.
#define UCP_ENTITY_NAME_MAX 32

// Tagged messages.
#define UCP_FEATURE_TAG (1 << 0)

// Put and get.
#define UCP_FEATURE_RMA (1 << 1)

// Atomics on 32 bits.
#define UCP_FEATURE_AMO32 (1 << 2)

// Atomics on 64 bits.
#define UCP_FEATURE_AMO64 (1 << 3)

// Sleeping until a worker has something to do.
#define UCP_FEATURE_WAKEUP (1 << 4)

// Streams. Asking is allowed, but their functions are unsupported.
#define UCP_FEATURE_STREAM (1 << 5)

// Active messages.
#define UCP_FEATURE_AM (1 << 6)

// Selects `features`.
#define UCP_PARAM_FIELD_FEATURES (1 << 0)

// Selects `request_size`.
#define UCP_PARAM_FIELD_REQUEST_SIZE (1 << 1)

// Selects `request_init`.
#define UCP_PARAM_FIELD_REQUEST_INIT (1 << 2)

// Selects `request_cleanup`.
#define UCP_PARAM_FIELD_REQUEST_CLEANUP (1 << 3)

// Selects `tag_sender_mask`.
#define UCP_PARAM_FIELD_TAG_SENDER_MASK (1 << 4)

// Selects `mt_workers_shared`.
#define UCP_PARAM_FIELD_MT_WORKERS_SHARED (1 << 5)

// Selects `estimated_num_eps`.
#define UCP_PARAM_FIELD_ESTIMATED_NUM_EPS (1 << 6)

// Selects `estimated_num_ppn`.
#define UCP_PARAM_FIELD_ESTIMATED_NUM_PPN (1 << 7)

// Selects `name`.
#define UCP_PARAM_FIELD_NAME (1 << 8)

// Selects `node_local_id`.
#define UCP_PARAM_FIELD_NODE_LOCAL_ID (1 << 9)

// Selects `request_size`.
#define UCP_ATTR_FIELD_REQUEST_SIZE (1 << 0)

// Selects `thread_mode`.
#define UCP_ATTR_FIELD_THREAD_MODE (1 << 1)

// Selects `memory_types`.
#define UCP_ATTR_FIELD_MEMORY_TYPES (1 << 2)

// Selects `name`.
#define UCP_ATTR_FIELD_NAME (1 << 3)

// Selects `device_counter_size`.
#define UCP_ATTR_FIELD_DEVICE_COUNTER_SIZE (1 << 4)

// Selects `max_thread_level`.
#define UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL (1 << 0)

// In the `flags` of `ucp_ep_create`: connect to `sockaddr`.
#define UCP_EP_PARAMS_FLAGS_CLIENT_SERVER (1 << 0)

// The same: a hint, ignored.
#define UCP_EP_PARAMS_FLAGS_NO_LOOPBACK (1 << 1)

// The same: tell the listener the worker's `client_id`.
#define UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID (1 << 2)

// In the `flags` of `ucp_ep_close_nbx`: cancel what is unfinished.
#define UCP_EP_CLOSE_FLAG_FORCE (1 << 0)

// For `ucp_ep_close_nb`: cancel what is unfinished.
#define UCP_EP_CLOSE_MODE_FORCE 0

// For `ucp_ep_close_nb`: wait for what is unfinished.
#define UCP_EP_CLOSE_MODE_FLUSH 1

// Selects `address`.
#define UCP_EP_PARAM_FIELD_REMOTE_ADDRESS (1 << 0)

// Selects `err_mode`.
#define UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE (1 << 1)

// Selects `err_handler`.
#define UCP_EP_PARAM_FIELD_ERR_HANDLER (1 << 2)

// Selects `user_data`.
#define UCP_EP_PARAM_FIELD_USER_DATA (1 << 3)

// Selects `flags`.
#define UCP_EP_PARAM_FIELD_FLAGS (1 << 5)

// Selects `sockaddr`.
#define UCP_EP_PARAM_FIELD_SOCK_ADDR (1 << 4)

// Selects `conn_request`.
#define UCP_EP_PARAM_FIELD_CONN_REQUEST (1 << 6)

// Selects `name`.
#define UCP_EP_PARAM_FIELD_NAME (1 << 7)

// Selects `local_sockaddr`.
#define UCP_EP_PARAM_FIELD_LOCAL_SOCK_ADDR (1 << 8)

// Selects `name`.
#define UCP_EP_ATTR_FIELD_NAME (1 << 0)

// Selects `local_sockaddr`.
#define UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR (1 << 1)

// Selects `remote_sockaddr`.
#define UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR (1 << 2)

// Selects `transports`.
#define UCP_EP_ATTR_FIELD_TRANSPORTS (1 << 3)

// Selects `user_data`.
#define UCP_EP_ATTR_FIELD_USER_DATA (1 << 4)

// Selects `message_size`.
#define UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE (1 << 0)

// Selects `estimated_time`.
#define UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME (1 << 0)

// Selects `sockaddr`.
#define UCP_LISTENER_PARAM_FIELD_SOCK_ADDR (1 << 0)

// Selects `accept_handler`.
#define UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER (1 << 1)

// Selects `conn_handler`.
#define UCP_LISTENER_PARAM_FIELD_CONN_HANDLER (1 << 2)

// Selects `sockaddr`.
#define UCP_LISTENER_ATTR_FIELD_SOCKADDR (1 << 0)

// Selects `client_address`.
#define UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR (1 << 0)

// Selects `client_id`.
#define UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID (1 << 1)

// In `flags`: makes no difference, as nothing is pinned.
#define UCP_MEM_MAP_NONBLOCK (1 << 0)

// In `flags`: allocate the memory.
#define UCP_MEM_MAP_ALLOCATE (1 << 1)

// In `flags`: allocate host memory at exactly `address`, a page's, in place of whatever is there.
#define UCP_MEM_MAP_FIXED (1 << 2)

// In `flags`: makes no difference, as no network card needs the pages. Excludes `NONBLOCK`.
#define UCP_MEM_MAP_LOCK (1 << 4)

// In `prot`: makes no difference.
#define UCP_MEM_MAP_PROT_LOCAL_READ (1 << 0)

// In `prot`: makes no difference.
#define UCP_MEM_MAP_PROT_LOCAL_WRITE (1 << 1)

// In `prot`: peers may get.
#define UCP_MEM_MAP_PROT_REMOTE_READ (1 << 8)

// In `prot`: peers may put.
#define UCP_MEM_MAP_PROT_REMOTE_WRITE (1 << 9)

// Selects `address`.
#define UCP_MEM_MAP_PARAM_FIELD_ADDRESS (1 << 0)

// Selects `length`.
#define UCP_MEM_MAP_PARAM_FIELD_LENGTH (1 << 1)

// Selects `flags`.
#define UCP_MEM_MAP_PARAM_FIELD_FLAGS (1 << 2)

// Selects `prot`.
#define UCP_MEM_MAP_PARAM_FIELD_PROT (1 << 3)

// Selects `memory_type`.
#define UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE (1 << 4)

// Selects `exported_memh_buffer`.
#define UCP_MEM_MAP_PARAM_FIELD_EXPORTED_MEMH_BUFFER (1 << 5)

// Selects `address`.
#define UCP_MEM_ATTR_FIELD_ADDRESS (1 << 0)

// Selects `length`.
#define UCP_MEM_ATTR_FIELD_LENGTH (1 << 1)

// Selects `mem_type`.
#define UCP_MEM_ATTR_FIELD_MEM_TYPE (1 << 2)

// Selects `flags`.
#define UCP_MEMH_PACK_PARAM_FIELD_FLAGS (1 << 0)

// Pack the handle for a peer to map. Unsupported.
#define UCP_MEMH_PACK_FLAG_EXPORT (1 << 0)

// Selects `address`.
#define UCP_MEM_ADVISE_PARAM_FIELD_ADDRESS (1 << 0)

// Selects `length`.
#define UCP_MEM_ADVISE_PARAM_FIELD_LENGTH (1 << 1)

// Selects `advice`.
#define UCP_MEM_ADVISE_PARAM_FIELD_ADVICE (1 << 2)

// Selects `buffers`.
#define UCP_DT_LOCAL_SGL_FIELD_BUFFERS (1 << 0)

// Selects `lengths`.
#define UCP_DT_LOCAL_SGL_FIELD_LENGTHS (1 << 1)

// Selects `memhs`.
#define UCP_DT_LOCAL_SGL_FIELD_MEMHS (1 << 2)

// Selects `counts`.
#define UCP_DT_LOCAL_SGL_FIELD_COUNTS (1 << 3)

// Selects `strides`.
#define UCP_DT_LOCAL_SGL_FIELD_STRIDES (1 << 4)

// Selects `remote_addrs`.
#define UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS (1 << 0)

// Selects `lengths`.
#define UCP_DT_REMOTE_SGL_FIELD_LENGTHS (1 << 1)

// Selects `rkeys`.
#define UCP_DT_REMOTE_SGL_FIELD_RKEYS (1 << 2)

// Selects `packed_size`.
#define UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE (1 << 0)

// Selects `buffer`.
#define UCP_DATATYPE_ATTR_FIELD_BUFFER (1 << 1)

// Selects `count`.
#define UCP_DATATYPE_ATTR_FIELD_COUNT (1 << 2)

// Selects `flags`.
#define UCP_OP_ATTR_FIELD_FLAGS (1 << 4)

// Selects `request`.
#define UCP_OP_ATTR_FIELD_REQUEST (1 << 0)

// Selects `cb`.
#define UCP_OP_ATTR_FIELD_CALLBACK (1 << 1)

// Selects `datatype`.
#define UCP_OP_ATTR_FIELD_DATATYPE (1 << 3)

// Selects `user_data`.
#define UCP_OP_ATTR_FIELD_USER_DATA (1 << 2)

// Selects `reply_buffer`.
#define UCP_OP_ATTR_FIELD_REPLY_BUFFER (1 << 5)

// Selects `memory_type`.
#define UCP_OP_ATTR_FIELD_MEMORY_TYPE (1 << 6)

// Selects `recv_info`.
#define UCP_OP_ATTR_FIELD_RECV_INFO (1 << 7)

// Selects `memh`.
#define UCP_OP_ATTR_FIELD_MEMH (1 << 8)

// Selects `remote_datatype`.
#define UCP_OP_ATTR_FIELD_REMOTE_DATATYPE (1 << 9)

// Selects `remote`.
#define UCP_OP_ATTR_FIELD_REMOTE (1 << 10)

// Selects `remote_count`.
#define UCP_OP_ATTR_FIELD_REMOTE_COUNT (1 << 11)

// Return a request even if the operation is done at once.
#define UCP_OP_ATTR_FLAG_NO_IMM_CMPL (1 << 16)

// Send a message of up to 256 KiB without waiting for its receive, while the peer has room.
#define UCP_OP_ATTR_FLAG_FAST_CMPL (1 << 17)

// Complete at once, or do nothing and give `UCS_ERR_NO_RESOURCE`. It applies to sends that are not
// synchronous, tagged receives, puts and gets.
#define UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL (1 << 18)

// A hint, ignored.
#define UCP_OP_ATTR_FLAG_MULTI_SEND (1 << 19)

// Selects `debug_string`.
#define UCP_REQUEST_ATTR_FIELD_INFO_STRING (1 << 0)

// Selects `debug_string_size`.
#define UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE (1 << 1)

// Selects `status`.
#define UCP_REQUEST_ATTR_FIELD_STATUS (1 << 2)

// Selects `mem_type`.
#define UCP_REQUEST_ATTR_FIELD_MEM_TYPE (1 << 3)

// In the `flags` of a stream's receive: complete only once the buffer is full.
#define UCP_STREAM_RECV_FLAG_WAITALL (1 << 0)

// In `events`: the client's epoll set reports the worker edge-triggered.
#define UCP_WAKEUP_EDGE (1 << 16)

// In `address_flags`: an address that leads only over TCP.
#define UCP_WORKER_ADDRESS_FLAG_NET_ONLY (1 << 0)

// Selects `thread_mode`.
#define UCP_WORKER_PARAM_FIELD_THREAD_MODE (1 << 0)

// Selects `cpu_mask`.
#define UCP_WORKER_PARAM_FIELD_CPU_MASK (1 << 1)

// Selects `events`.
#define UCP_WORKER_PARAM_FIELD_EVENTS (1 << 2)

// Selects `user_data`.
#define UCP_WORKER_PARAM_FIELD_USER_DATA (1 << 3)

// Selects `event_fd`.
#define UCP_WORKER_PARAM_FIELD_EVENT_FD (1 << 4)

// Selects `flags`.
#define UCP_WORKER_PARAM_FIELD_FLAGS (1 << 5)

// Selects `name`.
#define UCP_WORKER_PARAM_FIELD_NAME (1 << 6)

// Selects `am_alignment`.
#define UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT (1 << 7)

// Selects `client_id`.
#define UCP_WORKER_PARAM_FIELD_CLIENT_ID (1 << 8)

// Selects `thread_mode`.
#define UCP_WORKER_ATTR_FIELD_THREAD_MODE (1 << 0)

// Selects `address_flags`.
#define UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS (1 << 2)

// Selects `address`.
#define UCP_WORKER_ATTR_FIELD_ADDRESS (1 << 1)

// Selects `max_am_header`.
#define UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER (1 << 3)

// Selects `name`.
#define UCP_WORKER_ATTR_FIELD_NAME (1 << 4)

// Selects `max_debug_string`.
#define UCP_WORKER_ATTR_FIELD_MAX_INFO_STRING (1 << 5)

// Selects `worker_uid`.
#define UCP_WORKER_ADDRESS_ATTR_FIELD_UID (1 << 0)

// The bytes by which a worker is reached. They carry their own length.
typedef struct ucp_address_t ucp_address_t;

// The values of `UCX_TLS` and `UCX_NET_DEVICES`, and any `TAGWIRE_*` settings that the client made.
typedef struct ucp_config ucp_config;

// A caller that waits to be accepted or rejected.
typedef struct ucp_conn_request ucp_conn_request;

// Settings and registered memory, shared by workers.
typedef struct ucp_context ucp_context;

// A worker's way to one peer. All endpoints to that peer share one link.
typedef struct ucp_ep ucp_ep;

// A port on which a worker takes connections.
typedef struct ucp_listener ucp_listener;

// Memory that is open to one-sided access.
typedef struct ucp_mem ucp_mem;

// A message that a probe has set aside.
typedef struct ucp_recv_desc ucp_recv_desc;

// What reaches one registered region of a peer.
typedef struct ucp_rkey ucp_rkey;

// What sends, receives and makes progress.
typedef struct ucp_worker ucp_worker;

// Null if the operation is done, an error cast to a pointer, or else a request.
typedef void *ucs_status_ptr_t;

// A worker's way to one peer.
typedef ucp_ep *ucp_ep_h;

// What reaches one such region of a peer.
typedef ucp_rkey *ucp_rkey_h;

// `UCS_OK`, `UCS_INPROGRESS` or a negative error.
typedef int8_t ucs_status_t;

// Hears that a send, one-sided operation, flush or close is over.
typedef void (*ucp_send_nbx_callback_t)(void *request, ucs_status_t status, void *user_data);

// A message's tag, or a mask over tags.
typedef uint64_t ucp_tag_t;

// A received message.
typedef struct {
  // Its whole tag.
  ucp_tag_t sender_tag;
  // Its whole length, even if it was truncated.
  size_t length;
} ucp_tag_recv_info_t;

// Hears that a tagged receive is over.
typedef void (*ucp_tag_recv_nbx_callback_t)(void *request,
                                            ucs_status_t status,
                                            const ucp_tag_recv_info_t *info,
                                            void *user_data);

// Hears that `ucp_stream_recv_nbx` is over.
typedef void (*ucp_stream_recv_nbx_callback_t)(void *request,
                                               ucs_status_t status,
                                               size_t length,
                                               void *user_data);

// Hears that an active message's payload has been received.
typedef void (*ucp_am_recv_data_nbx_callback_t)(void *request,
                                                ucs_status_t status,
                                                size_t length,
                                                void *user_data);

// The callback of an operation.
typedef union {
  // For everything but a receive.
  ucp_send_nbx_callback_t send;
  // For a tagged receive.
  ucp_tag_recv_nbx_callback_t recv;
  // For `ucp_stream_recv_nbx`.
  ucp_stream_recv_nbx_callback_t recv_stream;
  // For `ucp_am_recv_data_nbx`.
  ucp_am_recv_data_nbx_callback_t recv_am;
} ucp_request_callback_t;

// How a buffer is laid out: a class in the low bits, and its detail above them.
typedef uint64_t ucp_datatype_t;

// Where a buffer lives.
typedef unsigned int ucs_memory_type_t;

// Where a receive that is done at once describes its message.
typedef union {
  // For `ucp_am_recv_data_nbx`.
  size_t *length;
  // For a tagged receive.
  ucp_tag_recv_info_t *tag_info;
} ucp_request_recv_info_t;

// Memory that is open to one-sided access.
typedef ucp_mem *ucp_mem_h;

// The options of an `_nbx` function.
typedef struct {
  // Which fields are in use, as `UCP_OP_ATTR_FIELD_*` bits.
  uint32_t op_attr_mask;
  // Bits that belong to the function.
  uint32_t flags;
  // The end of memory that the client supplies for the request.
  void *request;
  // Called when a request that was returned completes.
  ucp_request_callback_t cb;
  // The buffer's layout; bytes by default.
  ucp_datatype_t datatype;
  // The callback's last argument.
  void *user_data;
  // Where an atomic operation leaves the old value.
  void *reply_buffer;
  // Where the buffer lives, which spares detection.
  ucs_memory_type_t memory_type;
  // Where a receive that is done at once describes its message.
  ucp_request_recv_info_t recv_info;
  // Ignored: buffers need no registration.
  ucp_mem_h memh;
  // For a put of an SGL: the same as `datatype`.
  ucp_datatype_t remote_datatype;
  // For such a put: a `ucp_dt_remote_sgl_t`.
  const void *remote;
  // For such a put: the same as its `count`.
  size_t remote_count;
} ucp_request_param_t;

// Hears that a send or flush of an `_nb` function is over.
typedef void (*ucp_send_callback_t)(void *request, ucs_status_t status);

// What sends, receives and makes progress.
typedef ucp_worker *ucp_worker_h;

// What a handler is told about a message.
typedef struct {
  // `UCP_AM_RECV_ATTR_*` bits.
  uint64_t recv_attr;
  // An endpoint to the sender.
  ucp_ep_h reply_ep;
} ucp_am_recv_param_t;

// Handles a message. Unless it returns `UCS_INPROGRESS`, a payload it has not taken is dropped,
// and the send of a rendezvous ends with the status that it returns.
typedef ucs_status_t (*ucp_am_recv_callback_t)(void *arg,
                                               const void *header,
                                               size_t header_length,
                                               void *data,
                                               size_t length,
                                               const ucp_am_recv_param_t *param);

// A handler to set.
typedef struct {
  // Which fields are in use, as `UCP_AM_HANDLER_PARAM_FIELD_*` bits.
  uint64_t field_mask;
  // The messages it is for, up to 65,535. Required.
  unsigned int id;
  // `UCP_AM_FLAG_*` bits.
  uint32_t flags;
  // The function, or null to remove it. Required.
  ucp_am_recv_callback_t cb;
  // Its first argument.
  void *arg;
} ucp_am_handler_param_t;

// The older form, which gets no header and always gets the payload itself.
typedef ucs_status_t (*ucp_am_callback_t)(void *arg,
                                          void *data,
                                          size_t length,
                                          ucp_ep_h reply_ep,
                                          unsigned int flags);

// An operation of `ucp_atomic_op_nbx`.
typedef unsigned int ucp_atomic_op_t;

// An operation of `ucp_atomic_post`.
typedef unsigned int ucp_atomic_post_op_t;

// An operation of `ucp_atomic_fetch_nb`.
typedef unsigned int ucp_atomic_fetch_op_t;

// Settings on their way to a context.
typedef ucp_config ucp_config_t;

// What to print of the settings, as `UCS_CONFIG_PRINT_*` bits.
typedef unsigned int ucs_config_print_flags_t;

// Which threads may use an object.
typedef unsigned int ucs_thread_mode_t;

// What can be asked of the library.
typedef struct {
  // Which fields are in use, as `UCP_LIB_ATTR_FIELD_*` bits.
  uint64_t field_mask;
  // Always `UCS_THREAD_MODE_MULTI`.
  ucs_thread_mode_t max_thread_level;
} ucp_lib_attr_t;

// Prepares the client's area of a request, once, before its first use.
typedef void (*ucp_request_init_callback_t)(void *request);

// Undoes that, when the worker is destroyed.
typedef void (*ucp_request_cleanup_callback_t)(void *request);

// What a context is made from.
typedef struct {
  // Which fields are in use, as `UCP_PARAM_FIELD_*` bits.
  uint64_t field_mask;
  // `UCP_FEATURE_*` bits. Required.
  uint64_t features;
  // The bytes at each request that belong to the client.
  size_t request_size;
  // Prepares those bytes.
  ucp_request_init_callback_t request_init;
  // Undoes `request_init`.
  ucp_request_cleanup_callback_t request_cleanup;
  // Ignored: every mask is fast.
  uint64_t tag_sender_mask;
  // Ignored: threads may always share a context.
  int mt_workers_shared;
  // Ignored.
  size_t estimated_num_eps;
  // Ignored.
  size_t estimated_num_ppn;
  // A name for printouts.
  const char *name;
  // Ignored.
  size_t node_local_id;
} ucp_params_t;

// Settings and registered memory, shared by workers.
typedef ucp_context *ucp_context_h;

// What can be asked of a context.
typedef struct {
  // Which fields are in use, as `UCP_ATTR_FIELD_*` bits.
  uint64_t field_mask;
  // The bytes that must lie before a request that the client supplies.
  size_t request_size;
  // Always `UCS_THREAD_MODE_MULTI`.
  ucs_thread_mode_t thread_mode;
  // A bit for each memory type that transfers accept.
  uint64_t memory_types;
  // Its name.
  char name[UCP_ENTITY_NAME_MAX];
  // Always zero.
  size_t device_counter_size;
} ucp_context_attr_t;

// The functions of a generic datatype.
typedef struct {
  // Makes the state for one send.
  void *(*start_pack)(void *context, const void *buffer, size_t count);
  // Makes the state for one receive.
  void *(*start_unpack)(void *context, void *buffer, size_t count);
  // The length of the whole, packed.
  size_t (*packed_size)(void *state);
  // Packs some bytes from `offset` on, and returns how many.
  size_t (*pack)(void *state, size_t offset, void *dest, size_t max_length);
  // Unpacks `length` bytes that belong at `offset`.
  ucs_status_t (*unpack)(void *state, size_t offset, const void *src, size_t length);
  // Frees the state. It is called once for each start.
  void (*finish)(void *state);
} ucp_generic_dt_ops_t;

// What can be asked of a datatype.
typedef struct {
  // Which fields are in use, as `UCP_DATATYPE_ATTR_FIELD_*` bits.
  uint64_t field_mask;
  // The length of the buffer, packed.
  size_t packed_size;
  // Given by the caller, unless the type is contiguous.
  const void *buffer;
  // Given by the caller; one by default.
  size_t count;
} ucp_datatype_attr_t;

// How a lost peer is handled. It makes no difference: requests always fail.
typedef unsigned int ucp_err_handling_mode_t;

// Hears, once, that an endpoint's peer is lost. It may close the endpoint.
typedef void (*ucp_err_handler_cb_t)(void *arg, ucp_ep_h ep, ucs_status_t status);

// An error handler.
typedef struct {
  // The function.
  ucp_err_handler_cb_t cb;
  // Its first argument, unless the endpoint has `user_data`.
  void *arg;
} ucp_err_handler_t;

// A socket address.
typedef struct {
  // The address.
  const struct sockaddr *addr;
  // Its length.
  socklen_t addrlen;
} ucs_sock_addr_t;

// A caller that waits for `ucp_ep_create`, on any worker, or for `ucp_listener_reject`.
typedef ucp_conn_request *ucp_conn_request_h;

// What an endpoint is made from.
typedef struct {
  // Which fields are in use, as `UCP_EP_PARAM_FIELD_*` bits.
  uint64_t field_mask;
  // The peer, unless `sockaddr` or `conn_request` names it.
  const ucp_address_t *address;
  // Ignored.
  ucp_err_handling_mode_t err_mode;
  // Called if the peer is lost.
  ucp_err_handler_t err_handler;
  // For `ucp_ep_query`, and the first argument of the error handler.
  void *user_data;
  // `UCP_EP_PARAMS_FLAGS_*` bits.
  unsigned int flags;
  // The listener to connect to.
  ucs_sock_addr_t sockaddr;
  // The caller to accept. The request is dead afterwards, even if that fails.
  ucp_conn_request_h conn_request;
  // A name for printouts.
  const char *name;
  // Ignored.
  ucs_sock_addr_t local_sockaddr;
} ucp_ep_params_t;

// A transport that an endpoint uses.
typedef struct {
  // UCX's name for it.
  const char *transport_name;
  // `memory` or `network`.
  const char *device_name;
} ucp_transport_entry_t;

// Room for the transports that an endpoint uses.
typedef struct {
  // The room.
  ucp_transport_entry_t *entries;
  // How many fit; afterwards, how many were written.
  unsigned int num_entries;
  // The size of one entry.
  size_t entry_size;
} ucp_transports_t;

// What can be asked of an endpoint.
typedef struct {
  // Which fields are in use, as `UCP_EP_ATTR_FIELD_*` bits.
  uint64_t field_mask;
  // Its name.
  char name[UCP_ENTITY_NAME_MAX];
  // This end of a connection. An endpoint to an address gives `UCS_ERR_NOT_CONNECTED`.
  struct sockaddr_storage local_sockaddr;
  // The other end, likewise.
  struct sockaddr_storage remote_sockaddr;
  // What carries its messages.
  ucp_transports_t transports;
  // What it was made with.
  void *user_data;
} ucp_ep_attr_t;

// What `ucp_ep_evaluate_perf` is to estimate.
typedef struct {
  // Which fields are in use, as `UCP_EP_PERF_PARAM_FIELD_*` bits.
  uint64_t field_mask;
  // The bytes of a message. Required.
  size_t message_size;
} ucp_ep_evaluate_perf_param_t;

// Its estimate.
typedef struct {
  // Which fields are in use, as `UCP_EP_PERF_ATTR_FIELD_*` bits.
  uint64_t field_mask;
  // How long the message takes, in seconds.
  double estimated_time;
} ucp_ep_evaluate_perf_attr_t;

// Gets the endpoint of a caller that has been accepted.
typedef void (*ucp_listener_accept_callback_t)(ucp_ep_h ep, void *arg);

// A handler for a listener that accepts everyone.
typedef struct {
  // The function.
  ucp_listener_accept_callback_t cb;
  // Its last argument.
  void *arg;
} ucp_listener_accept_handler_t;

// Gets a caller's request, to be answered now or later.
typedef void (*ucp_listener_conn_callback_t)(ucp_conn_request_h conn_request, void *arg);

// A handler that decides about each caller.
typedef struct {
  // The function.
  ucp_listener_conn_callback_t cb;
  // Its last argument.
  void *arg;
} ucp_listener_conn_handler_t;

// What a listener is made from. It takes one of the two handlers.
typedef struct {
  // Which fields are in use, as `UCP_LISTENER_PARAM_FIELD_*` bits.
  uint64_t field_mask;
  // Where to listen. With port 0, the system chooses one.
  ucs_sock_addr_t sockaddr;
  // Called with an endpoint to each caller.
  ucp_listener_accept_handler_t accept_handler;
  // Called with each caller's request.
  ucp_listener_conn_handler_t conn_handler;
} ucp_listener_params_t;

// A port on which a worker takes connections.
typedef ucp_listener *ucp_listener_h;

// What can be asked of a listener.
typedef struct {
  // Which fields are in use, as `UCP_LISTENER_ATTR_FIELD_*` bits.
  uint64_t field_mask;
  // Where it listens, with its port.
  struct sockaddr_storage sockaddr;
} ucp_listener_attr_t;

// What can be asked of a connection request.
typedef struct {
  // Which fields are in use, as `UCP_CONN_REQUEST_ATTR_FIELD_*` bits.
  uint64_t field_mask;
  // Where the call came from.
  struct sockaddr_storage client_address;
  // The `client_id` that the caller says it has, or zero.
  uint64_t client_id;
} ucp_conn_request_attr_t;

// What to register or allocate.
typedef struct {
  // Which fields are in use, as `UCP_MEM_MAP_PARAM_FIELD_*` bits.
  uint64_t field_mask;
  // The first byte, unless it is to be allocated.
  void *address;
  // The length in bytes. Required.
  size_t length;
  // `UCP_MEM_MAP_*` bits.
  unsigned int flags;
  // `UCP_MEM_MAP_PROT_*` bits; all by default.
  unsigned int prot;
  // Where it lives, or is to be allocated.
  ucs_memory_type_t memory_type;
  // Unsupported, unless it is null.
  const void *exported_memh_buffer;
} ucp_mem_map_params_t;

// What can be asked of registered memory.
typedef struct {
  // Which fields are in use, as `UCP_MEM_ATTR_FIELD_*` bits.
  uint64_t field_mask;
  // The first byte.
  void *address;
  // The length in bytes.
  size_t length;
  // Where it lives.
  ucs_memory_type_t mem_type;
} ucp_mem_attr_t;

// Advice on a part of registered memory. All fields are required.
typedef struct {
  // Which fields are in use, as `UCP_MEM_ADVISE_PARAM_FIELD_*` bits.
  uint64_t field_mask;
  // The first byte.
  void *address;
  // The length in bytes.
  size_t length;
  // The advice.
  unsigned int advice;
} ucp_mem_advise_params_t;

// How to pack a key.
typedef struct {
  // Which fields are in use, as `UCP_MEMH_PACK_PARAM_FIELD_*` bits.
  uint64_t field_mask;
  // `UCP_MEMH_PACK_FLAG_*` bits.
  uint64_t flags;
} ucp_memh_pack_params_t;

// How to free a packed key. It has no fields yet.
typedef struct {
  // Zero.
  uint64_t field_mask;
} ucp_memh_buffer_release_params_t;

// What can be asked of a request.
typedef struct {
  // Which fields are in use, as `UCP_REQUEST_ATTR_FIELD_*` bits.
  uint64_t field_mask;
  // Room for a description.
  char *debug_string;
  // Given by the caller: the size of that room.
  size_t debug_string_size;
  // As `ucp_request_check_status`.
  ucs_status_t status;
  // Where the operation's buffer lives.
  ucs_memory_type_t mem_type;
} ucp_request_attr_t;

// Hears that `ucp_stream_recv_nb` is over.
typedef void (*ucp_stream_recv_callback_t)(void *request, ucs_status_t status, size_t length);

// An endpoint whose stream has bytes.
typedef struct {
  // The endpoint.
  ucp_ep_h ep;
  // What it was made with.
  void *user_data;
  // Zero.
  unsigned int flags;
  // Zeros.
  uint8_t reserved[16];
} ucp_stream_poll_ep_t;

// A message that a probe has found.
typedef ucp_recv_desc *ucp_tag_message_h;

// Hears that a receive of an `_nb` function is over.
typedef void (*ucp_tag_recv_callback_t)(void *request,
                                        ucs_status_t status,
                                        ucp_tag_recv_info_t *info);

// A set of processors.
typedef struct {
  // A bit for each.
  unsigned long ucs_bits[16];
} ucs_cpu_set_t;

// What a worker is made from.
typedef struct {
  // Which fields are in use, as `UCP_WORKER_PARAM_FIELD_*` bits.
  uint64_t field_mask;
  // Which threads may use it; one by default.
  ucs_thread_mode_t thread_mode;
  // Ignored.
  ucs_cpu_set_t cpu_mask;
  // `UCP_WAKEUP_EDGE` or not. Every kind of event wakes a worker.
  unsigned int events;
  // What `event_fd` reports for this worker.
  void *user_data;
  // An epoll set of the client's, to which the worker adds itself.
  int event_fd;
  // Ignored.
  uint64_t flags;
  // A name for printouts.
  const char *name;
  // The alignment of the payloads that handlers get, a power of two.
  size_t am_alignment;
  // What a listener is told, under `UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID`.
  uint64_t client_id;
} ucp_worker_params_t;

// What can be asked of a worker.
typedef struct {
  // Which fields are in use, as `UCP_WORKER_ATTR_FIELD_*` bits.
  uint64_t field_mask;
  // Which threads may use it.
  ucs_thread_mode_t thread_mode;
  // Given by the caller: which address is wanted.
  uint32_t address_flags;
  // Its address, for `ucp_worker_release_address`.
  ucp_address_t *address;
  // The length of `address`.
  size_t address_length;
  // The longest header of an active message.
  size_t max_am_header;
  // Its name.
  char name[UCP_ENTITY_NAME_MAX];
  // The room that a request's description needs.
  size_t max_debug_string;
} ucp_worker_attr_t;

// What can be asked of an address.
typedef struct {
  // Which fields are in use, as `UCP_WORKER_ADDRESS_ATTR_FIELD_*` bits.
  uint64_t field_mask;
  // The worker's identity.
  uint64_t worker_uid;
} ucp_worker_address_attr_t;

// One piece of a scatter-gather list.
typedef struct {
  // The first byte.
  void *buffer;
  // The length in bytes.
  size_t length;
} ucp_dt_iov_t;

// Our side of a put of many blocks. Its arrays are read during the call.
typedef struct {
  // Which fields are in use, as `UCP_DT_LOCAL_SGL_FIELD_*` bits.
  uint64_t field_mask;
  // Each block's first byte. Required.
  void *const *buffers;
  // Each block's length in bytes. Required.
  const size_t *lengths;
  // Ignored: buffers need no registration.
  const ucp_mem_h *memhs;
  // Unsupported.
  const size_t *counts;
  // Ignored without `counts`.
  const size_t *strides;
} ucp_dt_local_sgl_t;

// The peer's side of such a put. All fields are required.
typedef struct {
  // Which fields are in use, as `UCP_DT_REMOTE_SGL_FIELD_*` bits.
  uint64_t field_mask;
  // Where each block goes.
  const uint64_t *remote_addrs;
  // The same lengths as ours.
  const size_t *lengths;
  // The key to each block's region.
  const ucp_rkey_h *rkeys;
} ucp_dt_remote_sgl_t;

// The values.
#define UCS_CONFIG_PRINT_CONFIG (1 << 0)

// The title.
#define UCS_CONFIG_PRINT_HEADER (1 << 1)

// The help of each setting.
#define UCS_CONFIG_PRINT_DOC (1 << 2)

// No guarantee is asked for.
#define UCP_ERR_HANDLING_MODE_NONE 0

// Requests complete even if the peer is lost.
#define UCP_ERR_HANDLING_MODE_PEER 1

// Ordinary memory.
#define UCS_MEMORY_TYPE_HOST 0

// NVIDIA device memory.
#define UCS_MEMORY_TYPE_CUDA 1

// NVIDIA managed memory.
#define UCS_MEMORY_TYPE_CUDA_MANAGED 2

// AMD device memory.
#define UCS_MEMORY_TYPE_ROCM 3

// AMD managed memory.
#define UCS_MEMORY_TYPE_ROCM_MANAGED 4

// Intel device memory. Unsupported.
#define UCS_MEMORY_TYPE_ZE_DEVICE 7

// To be detected, as is any value not named here.
#define UCS_MEMORY_TYPE_UNKNOWN 10

// Adds, wrapping.
#define UCP_ATOMIC_OP_ADD 0

// Replaces the word.
#define UCP_ATOMIC_OP_SWAP 1

// If the word equals the operand, replaces it with what the reply buffer holds.
#define UCP_ATOMIC_OP_CSWAP 2

// Bitwise and.
#define UCP_ATOMIC_OP_AND 3

// Bitwise or.
#define UCP_ATOMIC_OP_OR 4

// Bitwise exclusive or.
#define UCP_ATOMIC_OP_XOR 5

// As `UCP_ATOMIC_OP_ADD`.
#define UCP_ATOMIC_POST_OP_ADD 0

// As `UCP_ATOMIC_OP_AND`.
#define UCP_ATOMIC_POST_OP_AND 1

// As `UCP_ATOMIC_OP_OR`.
#define UCP_ATOMIC_POST_OP_OR 2

// As `UCP_ATOMIC_OP_XOR`.
#define UCP_ATOMIC_POST_OP_XOR 3

// As `UCP_ATOMIC_OP_ADD`.
#define UCP_ATOMIC_FETCH_OP_FADD 0

// As `UCP_ATOMIC_OP_SWAP`.
#define UCP_ATOMIC_FETCH_OP_SWAP 1

// As `UCP_ATOMIC_OP_CSWAP`.
#define UCP_ATOMIC_FETCH_OP_CSWAP 2

// As `UCP_ATOMIC_OP_AND`.
#define UCP_ATOMIC_FETCH_OP_FAND 3

// As `UCP_ATOMIC_OP_OR`.
#define UCP_ATOMIC_FETCH_OP_FOR 4

// As `UCP_ATOMIC_OP_XOR`.
#define UCP_ATOMIC_FETCH_OP_FXOR 5

// Elements end to end. The detail is their size.
#define UCP_DATATYPE_CONTIG 0

// An array of `ucp_dt_iov_t`.
#define UCP_DATATYPE_IOV 2

// The blocks of one put: a `ucp_dt_local_sgl_t`, with a `ucp_dt_remote_sgl_t` as `remote`.
#define UCP_DATATYPE_SGL 4

// Packed and unpacked by the client's functions.
#define UCP_DATATYPE_GENERIC 7

// How many bits the class takes.
#define UCP_DATATYPE_SHIFT 3

// Those bits.
#define UCP_DATATYPE_CLASS_MASK 7

// Success.
#define UCS_OK 0

// Operation in progress.
#define UCS_INPROGRESS 1

// No message is waiting.
#define UCS_ERR_NO_MESSAGE -1

// The operation cannot start now.
#define UCS_ERR_NO_RESOURCE -2

// Input/output error.
#define UCS_ERR_IO_ERROR -3

// Out of memory.
#define UCS_ERR_NO_MEMORY -4

// Invalid parameter.
#define UCS_ERR_INVALID_PARAM -5

// No allowed transport reaches the peer.
#define UCS_ERR_UNREACHABLE -6

// Invalid address or key.
#define UCS_ERR_INVALID_ADDR -7

// Not implemented.
#define UCS_ERR_NOT_IMPLEMENTED -8

// Message truncated.
#define UCS_ERR_MESSAGE_TRUNCATED -9

// No progress.
#define UCS_ERR_NO_PROGRESS -10

// The buffer is too small.
#define UCS_ERR_BUFFER_TOO_SMALL -11

// No such element.
#define UCS_ERR_NO_ELEM -12

// Some connections failed.
#define UCS_ERR_SOME_CONNECTS_FAILED -13

// No usable transport or device.
#define UCS_ERR_NO_DEVICE -14

// Busy.
#define UCS_ERR_BUSY -15

// Cancelled.
#define UCS_ERR_CANCELED -16

// Shared memory error.
#define UCS_ERR_SHMEM_SEGMENT -17

// Already exists.
#define UCS_ERR_ALREADY_EXISTS -18

// Out of range.
#define UCS_ERR_OUT_OF_RANGE -19

// Timed out.
#define UCS_ERR_TIMED_OUT -20

// A limit on descriptors or memory was reached.
#define UCS_ERR_EXCEEDS_LIMIT -21

// Unsupported operation.
#define UCS_ERR_UNSUPPORTED -22

// Rejected by the peer.
#define UCS_ERR_REJECTED -23

// Not connected.
#define UCS_ERR_NOT_CONNECTED -24

// The peer exited, closed by force or was cut off.
#define UCS_ERR_CONNECTION_RESET -25

// The endpoint timed out.
#define UCS_ERR_ENDPOINT_TIMEOUT -80

// Below every error.
#define UCS_ERR_LAST -100

// One thread.
#define UCS_THREAD_MODE_SINGLE 0

// Any thread, one at a time.
#define UCS_THREAD_MODE_SERIALIZED 1

// Any threads at once.
#define UCS_THREAD_MODE_MULTI 2

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Starts a write to a peer's memory. It completes once the buffer is free; a flush waits for it
// to be applied, and reports it if the peer refused it. With the SGL datatype it writes many blocks.
ucs_status_ptr_t ucp_put_nbx(ucp_ep_h ep,
                             const void *buffer,
                             size_t count,
                             uint64_t remote_addr,
                             ucp_rkey_h rkey,
                             const ucp_request_param_t *param);

// The older form of `ucp_put_nbx`.
ucs_status_ptr_t ucp_put_nb(ucp_ep_h ep,
                            const void *buffer,
                            size_t length,
                            uint64_t remote_addr,
                            ucp_rkey_h rkey,
                            ucp_send_callback_t cb);

// As `ucp_put_nb` without a request. After `UCS_INPROGRESS`, the buffer is in use until a flush.
ucs_status_t ucp_put_nbi(ucp_ep_h ep,
                         const void *buffer,
                         size_t length,
                         uint64_t remote_addr,
                         ucp_rkey_h rkey);

// As `ucp_put_nb`, and waits until the buffer is free.
ucs_status_t ucp_put(ucp_ep_h ep,
                     const void *buffer,
                     size_t length,
                     uint64_t remote_addr,
                     ucp_rkey_h rkey);

// Starts a read of a peer's memory.
ucs_status_ptr_t ucp_get_nbx(ucp_ep_h ep,
                             void *buffer,
                             size_t count,
                             uint64_t remote_addr,
                             ucp_rkey_h rkey,
                             const ucp_request_param_t *param);

// The older form of `ucp_get_nbx`.
ucs_status_ptr_t ucp_get_nb(ucp_ep_h ep,
                            void *buffer,
                            size_t length,
                            uint64_t remote_addr,
                            ucp_rkey_h rkey,
                            ucp_send_callback_t cb);

// As `ucp_get_nb` without a request. After `UCS_INPROGRESS`, the bytes are there after a flush.
ucs_status_t ucp_get_nbi(ucp_ep_h ep,
                         void *buffer,
                         size_t length,
                         uint64_t remote_addr,
                         ucp_rkey_h rkey);

// As `ucp_get_nb`, and waits for the bytes.
ucs_status_t ucp_get(ucp_ep_h ep,
                     void *buffer,
                     size_t length,
                     uint64_t remote_addr,
                     ucp_rkey_h rkey);

// Sets or removes the handler of an id. Each sender's messages reach their handlers in order.
ucs_status_t ucp_worker_set_am_recv_handler(ucp_worker_h worker,
                                            const ucp_am_handler_param_t *param);

// The older form of `ucp_worker_set_am_recv_handler`.
ucs_status_t ucp_worker_set_am_handler(ucp_worker_h worker,
                                       uint16_t id,
                                       ucp_am_callback_t cb,
                                       void *arg,
                                       uint32_t _flags);

// Starts an active message for the peer's handler `id`. The flags are `UCP_AM_SEND_FLAG_*`.
ucs_status_ptr_t ucp_am_send_nbx(ucp_ep_h ep,
                                 unsigned int id,
                                 const void *header,
                                 size_t header_length,
                                 const void *buffer,
                                 size_t count,
                                 const ucp_request_param_t *param);

// The older form of `ucp_am_send_nbx`, which has no header and is always eager.
ucs_status_ptr_t ucp_am_send_nb(ucp_ep_h ep,
                                uint16_t id,
                                const void *buffer,
                                size_t count,
                                ucp_datatype_t datatype,
                                ucp_send_callback_t cb,
                                unsigned int flags);

// Starts the receive of the payload that a handler got as `data`, which is dead from then on,
// even if this fails. A `count` of zero declines a rendezvous.
ucs_status_ptr_t ucp_am_recv_data_nbx(ucp_worker_h worker,
                                      void *data,
                                      void *buffer,
                                      size_t count,
                                      const ucp_request_param_t *param);

// Drops a payload that a handler kept.
void ucp_am_data_release(ucp_worker_h worker, void *data);

// Starts an atomic operation on one word, whose width is the datatype's. `buffer` holds the
// operand. With a reply buffer, the word's old value goes there.
ucs_status_ptr_t ucp_atomic_op_nbx(ucp_ep_h ep,
                                   ucp_atomic_op_t opcode,
                                   const void *buffer,
                                   size_t count,
                                   uint64_t remote_addr,
                                   ucp_rkey_h rkey,
                                   const ucp_request_param_t *param);

// The older form of `ucp_atomic_op_nbx` without a reply. A flush waits for it.
ucs_status_t ucp_atomic_post(ucp_ep_h ep,
                             ucp_atomic_post_op_t opcode,
                             uint64_t value,
                             size_t op_size,
                             uint64_t remote_addr,
                             ucp_rkey_h rkey);

// The older form of `ucp_atomic_op_nbx` with a reply.
ucs_status_ptr_t ucp_atomic_fetch_nb(ucp_ep_h ep,
                                     ucp_atomic_fetch_op_t opcode,
                                     uint64_t value,
                                     void *result,
                                     size_t op_size,
                                     uint64_t remote_addr,
                                     ucp_rkey_h rkey,
                                     ucp_send_callback_t cb);

// Reads `UCX_TLS` and `UCX_NET_DEVICES`: from `<env_prefix>_UCX_*` or `UCX_<env_prefix>_*`, or else
// from the plain variables, or else from the `NAME=value` lines of a file, if it exists.
ucs_status_t ucp_config_read(const char *env_prefix, const char *filename, ucp_config_t **config);

// Frees settings. A context that was made from them keeps its own copy.
void ucp_config_release(ucp_config_t *config);

// Sets `TLS`, `NET_DEVICES` or a `TAGWIRE_*` setting. UCX's other names are kept, and have no effect.
ucs_status_t ucp_config_modify(ucp_config_t *config,
                               const char *name,
                               const char *value);

// Prints UCX's settings as they were given, and the Tagwire settings that they amount to.
void ucp_config_print(const ucp_config_t *config,
                      FILE *stream,
                      const char *title,
                      ucs_config_print_flags_t flags);

// Gives the version of UCX whose interface this library offers.
void ucp_get_version(unsigned int *major, unsigned int *minor, unsigned int *release);

// The same version, as text.
const char *ucp_get_version_string(void);

// Describes a status.
const char *ucs_status_string(ucs_status_t status);

// Answers questions about the library.
ucs_status_t ucp_lib_query(ucp_lib_attr_t *attr);

// Makes a context, for a client built against any version 1.x. A null `config` means the
// environment's settings.
ucs_status_t ucp_init_version(unsigned int api_major,
                              unsigned int _api_minor,
                              const ucp_params_t *params,
                              const ucp_config_t *config,
                              ucp_context_h *context);

// Destroys a context.
void ucp_cleanup(ucp_context_h context);

// Answers questions about a context.
ucs_status_t ucp_context_query(ucp_context_h context, ucp_context_attr_t *attr);

// Prints a context's transports.
void ucp_context_print_info(ucp_context_h context, FILE *stream);

// Makes a datatype that `ops`, which is copied, packs and unpacks.
ucs_status_t ucp_dt_create_generic(const ucp_generic_dt_ops_t *ops,
                                   void *context,
                                   ucp_datatype_t *datatype);

// Frees a datatype of any class. Operations that use it go on.
void ucp_dt_destroy(ucp_datatype_t datatype);

// Answers questions about a buffer of a datatype.
ucs_status_t ucp_dt_query(ucp_datatype_t datatype, ucp_datatype_attr_t *attr);

// Makes an endpoint from a worker's address, a listener's socket address or a connection request.
// It does not wait for the peer.
ucs_status_t ucp_ep_create(ucp_worker_h worker, const ucp_ep_params_t *params, ucp_ep_h *ep);

// Closes an endpoint, whose handle is dead from this call on. The request completes once the peer
// has the bytes of every send, received or not. `UCP_EP_CLOSE_FLAG_FORCE` cancels them instead.
ucs_status_ptr_t ucp_ep_close_nbx(ucp_ep_h ep, const ucp_request_param_t *param);

// As `ucp_ep_close_nbx`, in a `UCP_EP_CLOSE_MODE_*`.
ucs_status_ptr_t ucp_ep_close_nb(ucp_ep_h ep, unsigned int mode);

// As `ucp_ep_close_nbx` without force, but it does not wait for the receives of messages that the peer
// has no room for. Their sends go on, and `ucp_worker_destroy` waits for them.
ucs_status_ptr_t ucp_disconnect_nb(ucp_ep_h ep);

// As `ucp_ep_close_nbx` without force, and waits for it.
void ucp_ep_destroy(ucp_ep_h ep);

// Answers questions about an endpoint.
ucs_status_t ucp_ep_query(ucp_ep_h ep, ucp_ep_attr_t *attr);

// Estimates how long a message takes, from typical figures for the endpoint's transport and host
// memory. Nothing is measured.
ucs_status_t ucp_ep_evaluate_perf(ucp_ep_h ep,
                                  const ucp_ep_evaluate_perf_param_t *param,
                                  ucp_ep_evaluate_perf_attr_t *attr);

// Prints an endpoint's peer and transport.
void ucp_ep_print_info(ucp_ep_h ep, FILE *stream);

// Completes once earlier one-sided operations on `ep` have been applied and earlier messages have
// left, but for the bytes of those that wait for a receive. It reports the failure of a
// one-sided operation on `ep` whose request the client does not hold.
ucs_status_ptr_t ucp_ep_flush_nbx(ucp_ep_h ep, const ucp_request_param_t *param);

// The older form of `ucp_ep_flush_nbx`.
ucs_status_ptr_t ucp_ep_flush_nb(ucp_ep_h ep, unsigned int _flags, ucp_send_callback_t cb);

// The blocking form of `ucp_ep_flush_nbx`.
ucs_status_t ucp_ep_flush(ucp_ep_h ep);

// As `ucp_ep_flush_nbx`, for every endpoint of a worker. A lost peer fails it at most once.
ucs_status_ptr_t ucp_worker_flush_nbx(ucp_worker_h worker, const ucp_request_param_t *param);

// The older form of `ucp_worker_flush_nbx`.
ucs_status_ptr_t ucp_worker_flush_nb(ucp_worker_h worker,
                                     unsigned int _flags,
                                     ucp_send_callback_t cb);

// The blocking form of `ucp_worker_flush_nbx`.
ucs_status_t ucp_worker_flush(ucp_worker_h worker);

// Holds back this worker's later operations of every kind until each peer has applied its earlier
// one-sided ones.
ucs_status_t ucp_worker_fence(ucp_worker_h worker);

// Listens for anyone who can reach the port. The handler runs inside `ucp_worker_progress`.
ucs_status_t ucp_listener_create(ucp_worker_h worker,
                                 const ucp_listener_params_t *params,
                                 ucp_listener_h *listener);

// Stops listening, and rejects the callers that have not been to the handler. Endpoints go on.
void ucp_listener_destroy(ucp_listener_h listener);

// Answers questions about a listener.
ucs_status_t ucp_listener_query(ucp_listener_h listener, ucp_listener_attr_t *attr);

// Turns a caller away, whose endpoint fails with `UCS_ERR_REJECTED`. The request is dead afterwards.
ucs_status_t ucp_listener_reject(ucp_listener_h _listener,
                                 ucp_conn_request_h conn_request);

// Answers questions about a connection request.
ucs_status_t ucp_conn_request_query(ucp_conn_request_h conn_request, ucp_conn_request_attr_t *attr);

// Opens memory of any type to one-sided access through every worker of `context`, allocating it
// if asked. Nothing is pinned. Peers on this host map host memory that was allocated here.
ucs_status_t ucp_mem_map(ucp_context_h context,
                         const ucp_mem_map_params_t *params,
                         ucp_mem_h *memh);

// Closes memory to peers, finally, and frees it if `ucp_mem_map` allocated it. It waits for an
// access in progress; for memory that it frees, at most for a second.
ucs_status_t ucp_mem_unmap(ucp_context_h _context, ucp_mem_h memh);

// Answers questions about registered memory, such as the type that was detected.
ucs_status_t ucp_mem_query(ucp_mem_h memh, ucp_mem_attr_t *attr);

// Accepts advice on a part of registered memory, and needs none.
ucs_status_t ucp_mem_advise(ucp_context_h _context,
                            ucp_mem_h memh,
                            ucp_mem_advise_params_t *params);

// Packs the key to registered memory, for `ucp_memh_buffer_release`.
ucs_status_t ucp_memh_pack(ucp_mem_h memh,
                           const ucp_memh_pack_params_t *params,
                           void **buffer,
                           size_t *size);

// The older form of `ucp_memh_pack`.
ucs_status_t ucp_rkey_pack(ucp_context_h _context, ucp_mem_h memh, void **buffer, size_t *size);

// Frees a packed key.
void ucp_memh_buffer_release(void *buffer, const ucp_memh_buffer_release_params_t *_params);

// The older form of `ucp_memh_buffer_release`.
void ucp_rkey_buffer_release(void *buffer);

// Reads a packed key, for use on any endpoint to a worker of the context that made it.
ucs_status_t ucp_ep_rkey_unpack(ucp_ep_h ep, const void *buffer, ucp_rkey_h *rkey);

// Frees an unpacked key. Operations that use it go on.
void ucp_rkey_destroy(ucp_rkey_h rkey);

// Gives a pointer to a peer's byte, valid until the key is destroyed. It gives `UCS_ERR_UNREACHABLE`
// unless the peer is on this host, and `ucp_mem_map` allocated the region in host memory.
ucs_status_t ucp_rkey_ptr(ucp_rkey_h rkey,
                          uint64_t remote_addr,
                          void **local);

// `UCS_INPROGRESS`, or how the request ended. In a forked child, an inherited one has failed.
ucs_status_t ucp_request_check_status(void *request);

// Whether the request has ended, well or not.
int ucp_request_is_completed(void *request);

// As `ucp_request_check_status`, and describes the message of a receive that has ended.
ucs_status_t ucp_tag_recv_request_test(void *request, ucp_tag_recv_info_t *info);

// The older name of `ucp_tag_recv_request_test`.
ucs_status_t ucp_request_test(void *request, ucp_tag_recv_info_t *info);

// Answers questions about a request.
ucs_status_t ucp_request_query(void *request, ucp_request_attr_t *attr);

// Gives a request back. If it is unfinished it goes on, but its callback will not be called.
void ucp_request_free(void *request);

// Gives a request back. If it is unfinished it goes on, and its callback will be called.
void ucp_request_release(void *request);

// Ends a receive that has no message yet with `UCS_ERR_CANCELED`, calling its callback before
// returning. Any other request goes on.
void ucp_request_cancel(ucp_worker_h worker, void *request);

// Starts a write to the endpoint's stream. It does not wait for a receive while the peer has room.
ucs_status_ptr_t ucp_stream_send_nbx(ucp_ep_h ep,
                                     const void *buffer,
                                     size_t count,
                                     const ucp_request_param_t *param);

// The older form of `ucp_stream_send_nbx`.
ucs_status_ptr_t ucp_stream_send_nb(ucp_ep_h ep,
                                    const void *buffer,
                                    size_t count,
                                    ucp_datatype_t datatype,
                                    ucp_send_callback_t cb,
                                    unsigned int _flags);

// Starts a read of at least one element, or with `UCP_STREAM_RECV_FLAG_WAITALL`, of `count`. If it is
// done at once, `length` gets the bytes read. Only closing the endpoint cancels it.
ucs_status_ptr_t ucp_stream_recv_nbx(ucp_ep_h ep,
                                     void *buffer,
                                     size_t count,
                                     size_t *length,
                                     const ucp_request_param_t *param);

// The older form of `ucp_stream_recv_nbx`.
ucs_status_ptr_t ucp_stream_recv_nb(ucp_ep_h ep,
                                    void *buffer,
                                    size_t count,
                                    ucp_datatype_t datatype,
                                    ucp_stream_recv_callback_t cb,
                                    size_t *length,
                                    unsigned int flags);

// As `ucp_request_check_status`, and gives the bytes that a read has taken once it has ended.
ucs_status_t ucp_stream_recv_request_test(void *request, size_t *length);

// Gives the next `length` bytes of the stream, for `ucp_stream_data_release`, or null if none are here.
ucs_status_ptr_t ucp_stream_recv_data_nb(ucp_ep_h ep,
                                         size_t *length);

// Frees what `ucp_stream_recv_data_nb` gave.
void ucp_stream_data_release(ucp_ep_h _ep, void *data);

// Lists up to `max_eps` endpoints whose streams have got bytes since they were last listed. Returns
// how many, or a negative status.
ssize_t ucp_stream_worker_poll(ucp_worker_h worker,
                               ucp_stream_poll_ep_t *poll_eps,
                               size_t max_eps,
                               unsigned int _flags);

// Starts a send, which completes once its buffer is free.
ucs_status_ptr_t ucp_tag_send_nbx(ucp_ep_h ep,
                                  const void *buffer,
                                  size_t count,
                                  ucp_tag_t tag,
                                  const ucp_request_param_t *param);

// Starts a send, which completes only once a receive has matched it.
ucs_status_ptr_t ucp_tag_send_sync_nbx(ucp_ep_h ep,
                                       const void *buffer,
                                       size_t count,
                                       ucp_tag_t tag,
                                       const ucp_request_param_t *param);

// Starts a receive of the oldest message whose tag agrees with `tag` in the bits of `tag_mask`.
ucs_status_ptr_t ucp_tag_recv_nbx(ucp_worker_h worker,
                                  void *buffer,
                                  size_t count,
                                  ucp_tag_t tag,
                                  ucp_tag_t tag_mask,
                                  const ucp_request_param_t *param);

// Describes the oldest matching message that has arrived, or returns null. With `remove`, the
// message is set aside, and must be received with `ucp_tag_msg_recv_nbx`.
ucp_tag_message_h ucp_tag_probe_nb(ucp_worker_h worker,
                                   ucp_tag_t tag,
                                   ucp_tag_t tag_mask,
                                   int remove,
                                   ucp_tag_recv_info_t *info);

// Starts the receive of a message that a probe has set aside.
ucs_status_ptr_t ucp_tag_msg_recv_nbx(ucp_worker_h worker,
                                      void *buffer,
                                      size_t count,
                                      ucp_tag_message_h message,
                                      const ucp_request_param_t *param);

// The older form of `ucp_tag_send_nbx`.
ucs_status_ptr_t ucp_tag_send_nb(ucp_ep_h ep,
                                 const void *buffer,
                                 size_t count,
                                 ucp_datatype_t datatype,
                                 ucp_tag_t tag,
                                 ucp_send_callback_t cb);

// The older form of `ucp_tag_send_nbx` with `UCP_OP_ATTR_FLAG_FAST_CMPL`, and a request that the
// client supplies.
ucs_status_t ucp_tag_send_nbr(ucp_ep_h ep,
                              const void *buffer,
                              size_t count,
                              ucp_datatype_t datatype,
                              ucp_tag_t tag,
                              void *request);

// The older form of `ucp_tag_send_sync_nbx`.
ucs_status_ptr_t ucp_tag_send_sync_nb(ucp_ep_h ep,
                                      const void *buffer,
                                      size_t count,
                                      ucp_datatype_t datatype,
                                      ucp_tag_t tag,
                                      ucp_send_callback_t cb);

// The older form of `ucp_tag_recv_nbx`. It always returns a request.
ucs_status_ptr_t ucp_tag_recv_nb(ucp_worker_h worker,
                                 void *buffer,
                                 size_t count,
                                 ucp_datatype_t datatype,
                                 ucp_tag_t tag,
                                 ucp_tag_t tag_mask,
                                 ucp_tag_recv_callback_t cb);

// The older form of `ucp_tag_recv_nbx` with a request that the client supplies, and then tests.
ucs_status_t ucp_tag_recv_nbr(ucp_worker_h worker,
                              void *buffer,
                              size_t count,
                              ucp_datatype_t datatype,
                              ucp_tag_t tag,
                              ucp_tag_t tag_mask,
                              void *request);

// The older form of `ucp_tag_msg_recv_nbx`.
ucs_status_ptr_t ucp_tag_msg_recv_nb(ucp_worker_h worker,
                                     void *buffer,
                                     size_t count,
                                     ucp_datatype_t datatype,
                                     ucp_tag_message_h message,
                                     ucp_tag_recv_callback_t cb);

// Gives the descriptor to poll after `ucp_worker_arm`. It belongs to the worker. A worker that
// was given an `event_fd` has none to give.
ucs_status_t ucp_worker_get_efd(ucp_worker_h worker, int *fd);

// Prepares to sleep on the descriptor. `UCS_ERR_BUSY` means: make progress, and then try again.
ucs_status_t ucp_worker_arm(ucp_worker_h worker);

// Sleeps until the worker has something to do or is signalled. It may return sooner.
ucs_status_t ucp_worker_wait(ucp_worker_h worker);

// Ends the current sleep, or else the next. Any thread may call it, whatever the thread mode.
ucs_status_t ucp_worker_signal(ucp_worker_h worker);

// Returns at once, as it may. The client's loop then sees a put as soon as it is applied.
void ucp_worker_wait_mem(ucp_worker_h _worker, void *_address);

// Makes a worker.
ucs_status_t ucp_worker_create(ucp_context_h context,
                               const ucp_worker_params_t *params,
                               ucp_worker_h *worker);

// Destroys a worker with its endpoints and requests, once every completed send has left.
// Unfinished operations are cancelled without a callback.
void ucp_worker_destroy(ucp_worker_h worker);

// Moves all operations on and runs their callbacks. Returns zero if nothing happened.
unsigned int ucp_worker_progress(ucp_worker_h worker);

// Answers questions about a worker.
ucs_status_t ucp_worker_query(ucp_worker_h worker, ucp_worker_attr_t *attr);

// Gives a worker's address, for `ucp_worker_release_address`. It holds the worker's secret.
ucs_status_t ucp_worker_get_address(ucp_worker_h worker, ucp_address_t **address, size_t *length);

// Frees an address that a worker gave.
void ucp_worker_release_address(ucp_worker_h _worker, ucp_address_t *address);

// Answers questions about an address.
ucs_status_t ucp_worker_address_query(ucp_address_t *address, ucp_worker_address_attr_t *attr);

// Prints a worker's counters: its endpoints by transport, and its messages by path.
void ucp_worker_print_info(ucp_worker_h worker, FILE *stream);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* TAGWIRE_UCP_H */
