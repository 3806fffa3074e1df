/* The host under many ranks at once, and each way in which a request can end early. */
#include "client/link.h"
#include "client/relay.h"
#include "rig.h"

#include <signal.h>
#include <sys/resource.h>

enum { MOST_ROWS = 2048 };

typedef struct {
    rig *rig;
    uint32_t slot;
} rank_thread;

static void *solve(void *argument) {
    rank_thread *at = argument;
    rank k = rank_open(at->rig, at->slot);
    uint64_t seed = at->slot;
    for (int step = 0; step < 150; step++) {
        int64_t rows = random_below(&seed, 4) ? random_below(&seed, MOST_ROWS + 1) : 0;
        uint32_t event = rows ? random_below(&seed, 20) : 19;
        double first = event == 0 ? UNFIT_MARK : event == 1 ? __builtin_nan("") : at->slot * 1e6;
        bool submit = random_below(&seed, 3) == 0;
        ls_status status = submit ? rank_submit(&k, rows, first) : rank_exchange(&k, rows, first);
        if (submit && event == 3) {
            ls_request_cancel(k.request);
            continue;
        }
        if (submit && status == LS_OK) status = rank_finish(&k, ls_wait(k.request));
        const ls_rejected *kept = ls_request_rejected(k.request);
        CHECK(kept ? event == 0 && kept->inputs[1] == 0 : event != 0 || submit,
              "the rejected inputs");
        ls_status expected = event == 0 ? LS_REJECTED : event == 1 ? LS_BAD_FIELD : LS_OK;
        CHECK(status == expected, "%d: %s", status, ls_request_message(k.request));
        if (event == 2) ls_request_cancel(k.request);
    }
    rank_close(&k);
    return NULL;
}

static void many_ranks(rig r, int most_inside) {
    rig_start(&r);
    pthread_t threads[MOST_RANKS];
    rank_thread roles[MOST_RANKS];
    for (uint32_t i = 0; i < r.ranks; i++) {
        roles[i] = (rank_thread){&r, i};
        pthread_create(&threads[i], NULL, solve, &roles[i]);
    }
    for (uint32_t i = 0; i < r.ranks; i++) pthread_join(threads[i], NULL);
    ls_model_telemetry seen = ls_host_telemetry(r.host, 0);
    CHECK(!r.receive_budget || seen.peak_receive_bytes <= r.receive_budget, "over budget");
    CHECK(!r.context_budget || seen.peak_context_bytes <= r.context_budget, "over budget");
    CHECK(r.coalesces == (r.joined_calls > 0), "%d joined calls", r.joined_calls);
    CHECK(r.most_inside <= most_inside, "%d evaluations at once", r.most_inside);
    rig_stop(&r, NULL);
}

static void waiters_are_served_in_order(void) {
    rig r = {.ranks = 3, .receive_budget = 1024 * ROW_BYTES, .gate_shut = true};
    rig_start(&r);
    rank holder = rank_open(&r, 0), large = rank_open(&r, 1), small = rank_open(&r, 2);
    CHECK(rank_begin(&holder, 512, 0) == LS_WAITING, "the gate is shut");
    EVENTUALLY(ls_request_resume(holder.request) == LS_WAITING && r.inside);
    CHECK(rank_begin(&large, 1024, 0) == LS_WAITING, "there is no room");
    EVENTUALLY(r.inside == 2); /* a waiting rank lends its core too */
    CHECK(rank_begin(&small, 8, 0) == LS_WAITING, "it fits, but came later");
    EVENTUALLY(r.inside == 3);
    r.gate_shut = false;
    /* The holder makes no call, and its credit still comes back. */
    for (int i = 0; i < 3; i++) CHECK(ls_request_resume(small.request) == LS_WAITING, "overtook");
    CHECK(rank_finish(&large, LS_WAITING) == LS_OK, "large");
    CHECK(rank_finish(&small, LS_WAITING) == LS_OK, "small");
    CHECK(rank_finish(&holder, LS_WAITING) == LS_OK, "its response was kept");
    rank_close(&holder), rank_close(&large), rank_close(&small);
    rig_stop(&r, NULL);
}

static void a_relay_is_admitted_before_it_has_the_body(void) {
    rig r = {.ranks = 1, .pool = true, .receive_budget = 1024 * ROW_BYTES};
    rig_start(&r);
    rank k = rank_open(&r, 0);
    rank_fill(&k, 1024, 0);
    ls_relay_header header;
    static double payload[3 * 1024];
    CHECK(ls_remote_begin(k.request, k.binding, NULL, 0, 0, 0, &header) == LS_OK, "begin");
    CHECK(ls_remote_pack(k.request, (char *)payload) == LS_OK, "pack");

    r.port_spec.slot = 1;
    ls_relay_link *holder = ls_relay_link_open(&r.port_spec),
                  *relay = ls_relay_link_open(&r.port_spec);
    ls_relay_link_ask(holder, &header);
    EVENTUALLY(ls_relay_link_poll(holder) == LS_OK);
    ls_relay_link_ask(relay, &header);
    for (int i = 0; i < 50; i++, nap()) CHECK(ls_relay_link_poll(relay) == LS_WAITING, "no room");
    ls_relay_link_close(holder);
    EVENTUALLY(ls_relay_link_poll(relay) == LS_OK);
    CHECK(!ls_relay_link_reply(relay), "only admitted");
    memcpy(ls_relay_link_payload(relay), payload, header.input_bytes);
    ls_relay_link_post(relay);
    ls_remote_sent(k.request);
    EVENTUALLY(ls_relay_link_poll(relay) == LS_OK);
    memcpy(payload, ls_relay_link_payload(relay), sizeof payload);
    CHECK(rank_finish(&k, ls_remote_deliver(k.request, LS_OK, ls_relay_link_reply(relay))) == LS_OK,
          "deliver");
    ls_relay_link_finish(relay);
    ls_relay_link_close(relay);
    rank_close(&k);
    rig_stop(&r, NULL);
}

static void a_lost_rank_returns_its_credit(void) {
    rig r = {.ranks = 2, .receive_budget = 1024 * ROW_BYTES};
    rig_start(&r);
    ls_link lost;
    CHECK(ls_link_open(&lost, &r.port_spec) == LS_OK, "open");
    ls_identity all = {.contract_hash = 42, .rows = 1024, .payload_bytes = 1024 * ROW_BYTES};
    ls_link_send(&lost, LS_ASKING, &all, true);
    EVENTUALLY(lost.control->state.word == LS_ADMITTED);
    rank waiter = rank_open(&r, 1);
    CHECK(rank_begin(&waiter, 8, 0) == LS_WAITING, "there is no room");
    ls_link_close(&lost);
    CHECK(rank_finish(&waiter, LS_WAITING) == LS_OK, "%s", ls_request_message(waiter.request));
    rank_close(&waiter);
    rig_stop(&r, NULL);
}

static void a_timeout_abandons_only_that_request(void) {
    rig r = {.ranks = 1, .timeout = 1, .gate_shut = true};
    rig_start(&r);
    rank k = rank_open(&r, 0);
    CHECK(rank_exchange(&k, 500, 0) == LS_TIMED_OUT, "the gate is shut");
    r.gate_shut = false;
    CHECK(rank_exchange(&k, 500, 7) == LS_OK, "%s", ls_request_message(k.request));
    rank_close(&k);
    rig_stop(&r, NULL);
}

static void a_failure_wakes_those_who_wait(void) {
    rig r = {.ranks = 2, .receive_budget = 64 * ROW_BYTES, .gate_shut = true};
    rig_start(&r);
    rank failing = rank_open(&r, 0), waiter = rank_open(&r, 1);
    CHECK(rank_begin(&failing, 64, FAILURE_MARK) == LS_WAITING, "the gate is shut");
    EVENTUALLY(ls_request_resume(failing.request) == LS_WAITING && r.inside);
    CHECK(rank_begin(&waiter, 64, 0) == LS_WAITING, "there is no room");
    r.gate_shut = false;
    CHECK(rank_finish(&waiter, LS_WAITING) == LS_HOST_LOST, "waiter");
    CHECK(rank_finish(&failing, LS_WAITING) == LS_HOST_LOST, "failing");
    rank_close(&failing), rank_close(&waiter);
    rig_stop(&r, "failed rig: the model failed on rank 0 (exchange 1, t=0): marked");
}

/* Plays a rank by hand, up to the point where the model is evaluating its request. */
static void start_evaluating(rig *r, ls_link *link) {
    ls_identity request = {.contract_hash = 42, .rows = 64, .payload_bytes = 64 * ROW_BYTES};
    CHECK(ls_link_open(link, &r->port_spec) == LS_OK, "open");
    ls_link_send(link, LS_ASKING, &request, true);
    EVENTUALLY(link->control->state.word == LS_ADMITTED);
    CHECK(ls_link_take_lease(link), "lease");
    ls_link_send(link, LS_POSTED, &request, true);
    EVENTUALLY(r->inside);
}

/* The answer frees credit for a waiter, whose payload cannot be mapped, so the host fails. */
static void an_answer_does_not_reopen_a_closed_connection(void) {
    rig r = {.ranks = 2, .receive_budget = 64 * ROW_BYTES, .gate_shut = true};
    rig_start(&r);
    ls_link holder, waiter;
    start_evaluating(&r, &holder);
    r.port_spec.slot = 1;
    CHECK(ls_link_open(&waiter, &r.port_spec) == LS_OK, "open");
    ls_identity request = holder.control->request;
    request.rank = 1;
    ls_link_send(&waiter, LS_ASKING, &request, true);
    EVENTUALLY(waiter.control->state.word == LS_QUEUED);

    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){LS_PAYLOAD_OFFSET, usual.rlim_max});
    r.gate_shut = false;
    EVENTUALLY(waiter.control->state.word == LS_CLOSED);
    setrlimit(RLIMIT_FSIZE, &usual);
    ls_host_telemetry(r.host, 0); /* waits for the lock, which the failure holds */
    CHECK(holder.control->state.word == LS_CLOSED, "state %u", holder.control->state.word);
    rig_stop(&r, "cannot map a request");
    ls_link_close(&holder), ls_link_close(&waiter);
}

static void a_failure_closes_a_request_that_was_not_yet_read(void) {
    rig r = {.ranks = 1, .gate_shut = true};
    rig_start(&r);
    ls_link failing, unread;
    start_evaluating(&r, &failing);
    CHECK(ls_link_open(&unread, &r.port_spec) == LS_OK, "open");
    ls_link_send(&unread, LS_ASKING, &failing.control->request, true);
    send(failing.socket, "?", 1, 0);
    EVENTUALLY(rig_has_failed(&r));
    ls_host_telemetry(r.host, 0); /* waits for the lock, which the failure holds */
    CHECK(unread.control->state.word == LS_CLOSED, "state %u", unread.control->state.word);
    r.gate_shut = false;
    ls_link_close(&failing), ls_link_close(&unread);
    rig_stop(&r, "malformed greeting");
}

static void a_state_that_changes_before_the_reply_is_fatal(void) {
    rig r = {.ranks = 1, .gate_shut = true};
    rig_start(&r);
    ls_link link;
    start_evaluating(&r, &link);
    link.control->state.word = LS_IDLE;
    r.gate_shut = false;
    EVENTUALLY(link.control->state.word != LS_IDLE);
    CHECK(link.control->state.word == LS_CLOSED, "state %u", link.control->state.word);
    ls_link_close(&link);
    rig_stop(&r, "its state changed");
}

static void an_answer_can_be_read_after_the_host_has_stopped(void) {
    rig r = {.ranks = 1, .workers_a_rank = 2};
    rig_start(&r);
    rank k = rank_open(&r, 0);
    CHECK(rank_submit(&k, 500, 1) == LS_OK, "submit");
    EVENTUALLY(ls_host_telemetry(r.host, 0).samples);
    rig_stop(&r, NULL);
    CHECK(rank_finish(&k, ls_wait(k.request)) == LS_OK, "%s", ls_request_message(k.request));
    rank_close(&k);
}

static void a_malformed_request_is_fatal(uint32_t state, ls_identity request, const char *cause) {
    rig r = {.ranks = 1};
    rig_start(&r);
    ls_link link;
    CHECK(ls_link_open(&link, &r.port_spec) == LS_OK, "open");
    CHECK(ftruncate(link.memfd, 0) && errno == EPERM, "it must be sealed against shrinking");
    ls_link_send(&link, state, &request, true);
    EVENTUALLY(rig_has_failed(&r));
    ls_link_close(&link);
    rig_stop(&r, cause);
}

int main(void) {
    many_ranks((rig){.ranks = 4}, 4);
    many_ranks((rig){.ranks = 2, .workers_a_rank = 3, .spin = true}, 6);
    many_ranks((rig){.ranks = 16, .receive_budget = 2 * MOST_ROWS * ROW_BYTES}, 16);
    many_ranks((rig){.ranks = 6, .serial = true}, 1);
    many_ranks((rig){.ranks = 6, .context_budget = 2 * (256 + 4 * TILE_ROWS)}, 3);
    many_ranks((rig){.ranks = 6, .serial = true, .background = true}, 1);
    many_ranks((rig){.ranks = 6, .workers_a_rank = 2, .owns_threads = true}, 1);
    many_ranks((rig){.ranks = 4, .pool = true, .receive_budget = MOST_ROWS * ROW_BYTES}, 6);
    const rig joining = {.ranks = 8, .coalesces = true, .slow = true, .tile_rows = 4 * MOST_ROWS};
    rig tight = joining, in_turn = joining, pooled = joining, some_tiled = joining;
    tight.context_budget = 4 * MOST_ROWS * ROW_BYTES,
    tight.receive_budget = 3 * MOST_ROWS * ROW_BYTES;
    in_turn.serial = in_turn.background = true, pooled.pool = pooled.owns_threads = true;
    some_tiled.tile_rows = MOST_ROWS / 2;
    many_ranks(joining, 8), many_ranks(tight, 8), many_ranks(in_turn, 1);
    many_ranks(pooled, 1), many_ranks(some_tiled, 8);
    a_relay_is_admitted_before_it_has_the_body();
    waiters_are_served_in_order();
    a_lost_rank_returns_its_credit();
    a_timeout_abandons_only_that_request();
    a_failure_wakes_those_who_wait();
    an_answer_can_be_read_after_the_host_has_stopped();
    an_answer_does_not_reopen_a_closed_connection();
    a_failure_closes_a_request_that_was_not_yet_read();
    a_state_that_changes_before_the_reply_is_fatal();

    ls_identity valid = {.contract_hash = 42, .rows = 8, .payload_bytes = 8 * ROW_BYTES}, odd;
    a_malformed_request_is_fatal(LS_POSTED, valid, "never admitted");
    odd = valid, odd.contract_hash++;
    a_malformed_request_is_fatal(LS_ASKING, odd, "another contract");
    odd = valid, odd.rows++;
    a_malformed_request_is_fatal(LS_ASKING, odd, "does not match its rows");
    odd = valid, odd.rows += UINT64_C(1) << 61; /* wraps round to the same size */
    a_malformed_request_is_fatal(LS_ASKING, odd, "does not match its rows");
    return 0;
}
