// A client that never gets its message. Its argument says how it spends the time.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <ucp/api/ucp.h>

static void require(int holds) {
    if (!holds) abort();
}

int main(int count, char **arguments) {
    require(count == 2);
    ucp_context_h context;
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP};
    require(ucp_init(&params, NULL, &context) == UCS_OK);
    ucp_worker_h worker;
    require(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker) == UCS_OK);
    char buffer[24];
    ucp_request_param_t plain = {0};
    require(UCS_PTR_IS_PTR(ucp_tag_recv_nbx(worker, buffer, sizeof buffer, 2, ~0ul, &plain)));

    int spins = !strcmp(arguments[1], "spins"), blocks = !strcmp(arguments[1], "blocks");
    // Long enough for the worker to note the time, and for the receive to have an age since.
    for (int poll = 0; spins && poll < 10000; poll++) ucp_worker_progress(worker);
    for (clock_t end = clock() + CLOCKS_PER_SEC / 100; spins && clock() < end;) ucp_worker_progress(worker);
    puts("posted");
    fflush(stdout);
    for (volatile unsigned work = 0;; work++) {
        if (spins || blocks) ucp_worker_progress(worker);
        if (blocks) ucp_worker_wait(worker);
    }
}
