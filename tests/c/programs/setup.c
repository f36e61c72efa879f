// Versions, settings, addresses and printouts.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <sys/mman.h>

#include "test.h"

static const ucp_params_t TAGS = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};

static const char *transport_of(ucp_ep_h endpoint) {
    ucp_transport_entry_t entries[4];
    ucp_ep_attr_t attr = {.field_mask = UCP_EP_ATTR_FIELD_TRANSPORTS, .transports = {entries, 4, sizeof *entries}};
    OK(ucp_ep_query(endpoint, &attr));
    EQUAL(attr.transports.num_entries, 1);
    return entries[0].transport_name;
}

TEST(any_minor_version_is_served) {
    unsigned major, minor, release;
    ucp_get_version(&major, &minor, &release);
    CHECK(major == 1 && minor == 22 && !strcmp(ucp_get_version_string(), "1.22.0"));
    for (minor = 19; minor <= 23; minor++) {
        OK(ucp_init_version(1, minor, &TAGS, NULL, &context));
        ucp_cleanup(context);
    }
    context = NULL;
    REFUSED(ucp_init_version(2, 0, &TAGS, NULL, &context), UCS_ERR_UNSUPPORTED, "version 2");
    REFUSED(ucp_init(&(ucp_params_t){0}, NULL, &context), UCS_ERR_INVALID_PARAM, "`features`");
}

TEST(ucx_tls_chooses_and_other_variables_do_no_harm) {
    unsetenv("TAGWIRE_TLS");
    setenv("UCX_TLS", "rc_x, TCP,cuda_copy", 1);
    setenv("UCX_RNDV_THRESH", "nonsense", 1);
    start();
    CHECK(!strcmp(transport_of(ep), "tcp"));
}

TEST(a_misspelt_transport_or_device_is_named_once) {
    setenv("UCX_TLS", "tpc,rc_x,\\ud_verbs:aux,sm,tcp", 1);
    setenv("UCX_NET_DEVICES", "mlx5_0:1,l0,lo", 1);
    capture_warnings();
    OK(ucp_init(&TAGS, NULL, &context));
    ucp_cleanup(context);
    start();
    CHECK(warned("UCX_TLS: no transport is called `tpc`;") && warned("is called `l0`\n"));
    EQUAL(warning_count(), 2);
}

// The value of a setting, as `ucp_config_print` gives it.
static bool is_set(const char *prefix, const char *file, const char *line) {
    ucp_config_t *config;
    char text[4096];
    OK(ucp_config_read(prefix, file, &config));
    FILE *stream = fmemopen(text, sizeof text, "w");
    ucp_config_print(config, stream, NULL, UCS_CONFIG_PRINT_CONFIG);
    fclose(stream);
    ucp_config_release(config);
    return strstr(text, line);
}

TEST(a_prefixed_variable_comes_before_a_plain_one_and_that_before_a_file) {
    unsetenv("TAGWIRE_TLS");
    unsetenv("UCX_TLS");
    char file[64];
    int descriptor = memfd_create("settings", 0);
    dprintf(descriptor, "# UCX_TLS=sm\nUCX_TLS = tcp # comment\n[Other CPU]\nUCX_TLS=cma\n");
    sprintf(file, "/proc/self/fd/%d", descriptor);
    CHECK(is_set("APP", file, "TLS=self,tcp\n"));
    setenv("UCX_TLS", "mm", 1);
    CHECK(is_set("APP", file, "TLS=self,shm,mapped\n"));
    setenv("APP_UCX_TLS", "sm", 1);
    CHECK(is_set("APP", "/no/such/file", "TLS=self,shm,cma,mapped\n"));
}

TEST(tagwires_variables_come_first) {
    setenv("UCX_TLS", "tcp", 1);
    setenv("TAGWIRE_TLS", "shm", 1);
    start();
    CHECK(!strcmp(transport_of(ep), "posix"));
}

TEST(settings_that_leave_no_transport_are_explained) {
    unsetenv("TAGWIRE_TLS");
    unsetenv("TAGWIRE_NET_DEVICES");
    setenv("UCX_TLS", "^self,sm", 1);
    setenv("UCX_NET_DEVICES", "mlx5_0:1", 1);
    capture_warnings();
    EQUAL(ucp_init(&TAGS, NULL, &context), UCS_ERR_INVALID_PARAM);
    CHECK(warned("UCX_NET_DEVICES=`mlx5_0:1`"));
}

TEST(a_context_lists_what_its_settings_allow_as_open_mpi_reads_it) {
    unsetenv("TAGWIRE_TLS");
    unsetenv("TAGWIRE_NET_DEVICES");
    setenv("UCX_TLS", "sm", 1);
    setenv("UCX_MPI_TLS", "tcp", 1);
    ucp_config_t *config;
    OK(ucp_config_read("MPI", NULL, &config));
    OK(ucp_config_modify(config, "NET_DEVICES", "mlx5_0:1,lo"));
    OK(ucp_config_modify(config, "RNDV_THRESH", "inf"));
    OK(ucp_init(&TAGS, config, &context));
    char text[4096], transport[64], device[64];
    FILE *stream = fmemopen(text, sizeof text, "w");
    ucp_config_print(config, stream, NULL, UCS_CONFIG_PRINT_CONFIG);
    ucp_config_release(config);
    ucp_context_print_info(context, stream);
    fclose(stream);
    CHECK(strstr(text, "TAGWIRE_TLS=self,tcp\nTAGWIRE_NET_DEVICES=lo\n"));
    const char *format = "# resource %*d : md %*d dev %*d flags -- %63[^/ ]/%63s";
    EQUAL(sscanf(strstr(text, "# resource 1"), format, transport, device), 2);
    CHECK(!strcmp(transport, "tcp") && !strcmp(device, "lo") && !strstr(text, "# resource 2"));
}

TEST(an_address_delimits_itself_and_may_be_overread) {
    start();
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    OK(ucp_worker_query(receiver, &attr));
    char copy[4096];
    memcpy(copy, attr.address, sizeof copy);
    ucp_worker_release_address(receiver, attr.address);
    CHECK(attr.address_length < sizeof copy);
    memset(copy + attr.address_length, 0x5a, sizeof copy - attr.address_length);
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = (ucp_address_t *)copy};
    OK(ucp_ep_create(sender, &params, &ep));
    pass_marker();

    capture_warnings();
    copy[0]++;
    EQUAL(ucp_ep_create(sender, &params, &ep), UCS_ERR_INVALID_PARAM);
    CHECK(warned("address"));
}

TEST(what_is_unsupported_says_so_in_its_own_way) {
    ucs_status_t (*add)(void *, uint32_t, uint64_t, void *) = dlsym(RTLD_DEFAULT, "ucp_atomic_add32");
    void *(*modify)(void *, void *) = dlsym(RTLD_DEFAULT, "ucp_ep_modify_nb");
    start();
    REFUSED(add(ep, 0, 0, NULL), UCS_ERR_UNSUPPORTED, "ucp_atomic_add32 is unsupported");
    REFUSED((intptr_t)modify(ep, NULL), UCS_ERR_UNSUPPORTED, "ucp_ep_modify_nb");
    EQUAL(modify(ep, NULL), UCS_ERR_UNSUPPORTED);
    EQUAL(warning_count(), 1);
}

TEST(ucx_settings_read_back_as_they_were_given) {
    unsetenv("UCX_TLS");
    setenv("UCX_SEG_SIZE", "2M", 1);
    CHECK(is_set(NULL, NULL, "UCX_TLS=all\n") && is_set(NULL, NULL, "UCX_SEG_SIZE=2M\n"));
    ucp_config_t *config;
    OK(ucp_config_read(NULL, NULL, &config));
    OK(ucp_config_modify(config, "SEG_SIZE", "3M"));
    REFUSED(ucp_config_modify(config, "SEG_SIZE", "invalid-size"), UCS_ERR_INVALID_PARAM, "UCX_SEG_SIZE");
    ucp_config_release(config);
}

TEST(statuses_have_the_names_that_clients_match) {
    CHECK(!strcmp(ucs_status_string(UCS_ERR_UNREACHABLE), "Destination is unreachable"));
    CHECK(!strcmp(ucs_status_string(UCS_ERR_ENDPOINT_TIMEOUT), "Endpoint timeout"));
}

TEST(default_names_are_unique) {
    start();
    ucp_context_h other;
    OK(ucp_init(&TAGS, NULL, &other));
    ucp_context_attr_t contexts[] = {{UCP_ATTR_FIELD_NAME}, {UCP_ATTR_FIELD_NAME}};
    OK(ucp_context_query(context, &contexts[0]));
    OK(ucp_context_query(other, &contexts[1]));
    ucp_ep_attr_t endpoints[] = {{UCP_EP_ATTR_FIELD_NAME}, {UCP_EP_ATTR_FIELD_NAME}};
    OK(ucp_ep_query(ep, &endpoints[0]));
    OK(ucp_ep_query(connect_to(sender, receiver, (ucp_ep_params_t){0}), &endpoints[1]));
    CHECK(strcmp(contexts[0].name, contexts[1].name) && strcmp(endpoints[0].name, endpoints[1].name));
}

TEST(a_short_transport_entry_gets_the_fields_that_fit) {
    start();
    ucp_transport_entry_t entry = {0};
    ucp_ep_attr_t attr = {.field_mask = UCP_EP_ATTR_FIELD_TRANSPORTS, .transports = {&entry, 1, sizeof(char *)}};
    OK(ucp_ep_query(ep, &attr));
    CHECK(attr.transports.num_entries == 1 && !strcmp(entry.transport_name, transport_of(ep)) && !entry.device_name);
}
