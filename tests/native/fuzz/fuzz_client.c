/* Fuzzes the real client against a host that may write anything, or close, at any moment.
 *
 * An input is a script for one rank and its host. The host moves when the rank sleeps, and just
 * before any read by the rank of its control page, which the compiler's load tracing reports here.
 * Besides the sanitizers' checks:
 *
 *   - every call returns, and every exchange ends soon after its timeout;
 *   - no field changes unless the status is LS_OK, and then only the active cells' outputs;
 *   - LS_OK and a rejection need an answer, so a closed or lost host never passes for either;
 *   - with a host that has kept to the protocol, the status and the numbers are right;
 *   - no descriptor is left at the end.
 */
#define FAKE_HOST_IMPLEMENTATION
#include "arrays.h"
#include "fake_host.h"

#include "client/relay.h"
#include "common/payload.h"
#include "fuzz.h"
#include "listen.h"

enum { MOST_CELLS = 64, FILE_BYTES = 2 * LS_PAYLOAD_OFFSET, MOST_LOADS = 1 << 20 };
static const int64_t TIMEOUT = LS_SECOND / 2;

static int listener;
static ls_port_spec spec;
static int64_t now, deadline;
static uint32_t loads; /* of the control page, in this exchange */

static struct fake_host {
    ls_control *control; /* its own mapping. NULL without a connection */
    uintptr_t rank_control;
    int socket, memfd, doorbell;
    bool ended;          /* it has stored LS_CLOSED, or closed its socket */
    bool broke_protocol; /* at any time on this connection */
    bool wakes_in_vain;  /* it wakes the rank again and again, with nothing to say */
    bool showed_answer;  /* to one of the rank's reads, in this exchange */
    ls_status expected;
    uint32_t z_period; /* with 3, every third z is out of bounds, and falls back to 0 */
} host;

static struct fields {
    double x[MOST_CELLS][2], y[MOST_CELLS];
    float z[MOST_CELLS];
    uint8_t active[MOST_CELLS];
} fields, before;

static void disconnect(void) {
    if (host.control)
        munmap(host.control, FILE_BYTES), close(host.socket), close(host.memfd),
            close(host.doorbell);
    host = (struct fake_host){0};
}

static char *payload(void) {
    return (char *)host.control + LS_PAYLOAD_OFFSET;
}

static ls_extremes extremes_of(const float *values, uint64_t count) {
    ls_extremes extremes = {0, UINT32_C(1) << 31};
    for (uint32_t bits; count--;) {
        memcpy(&bits, values + count, sizeof bits);
        if ((int32_t)bits > extremes.highest) extremes.highest = (int32_t)bits;
        if (bits > extremes.lowest) extremes.lowest = bits;
    }
    return extremes;
}

static void answer(uint8_t how) {
    ls_control *control = host.control;
    ls_layout layout;
    uint64_t rows = control->request.rows;
    if (rows > MOST_CELLS || !ls_lay_out(&spec.signature, &(ls_identity){.rows = rows}, &layout))
        return;
    double *x = (double *)payload(), *y = (double *)(payload() + layout.offsets[2]);
    float *z = (float *)(payload() + layout.offsets[1]);
    host.z_period = how & 32 ? 2 : 3;
    for (uint64_t i = 0; i < rows; i++)
        y[i] = x[2 * i] + 2 * x[2 * i + 1], z[i] = (float)(i % host.z_period);
    bool unfit = how % 8 == 6, not_finite = how % 8 == 7 && rows;
    if (not_finite && how & 64)
        z[rows - 1] = how & 128 ? -__builtin_nanf("") : __builtin_nanf("");
    else if (not_finite)
        y[rows - 1] = __builtin_nan("");
    control->reply = (ls_reply){control->request, .outcome = unfit, .message = "unfit"};
    if (how % 8) control->reply.extremes = extremes_of(z, rows);
    control->lease = how & 8 || !rows ? LS_LEASE_NONE : LS_LEASE_UNCLAIMED;
    if (how & 8) ls_free_pages(host.memfd, layout.input_bytes);
    control->state.word = how & 16 ? LS_HELD : LS_ANSWERED;
    host.expected = unfit || not_finite ? LS_REJECTED : LS_OK;
}

/* The next thing that a sound host would do. */
static void advance(uint8_t how) {
    ls_control *control = host.control;
    switch (atomic_load(&control->state.word)) {
    case LS_ASKING:
    case LS_QUEUED:
        if (how % 16 == 15) {
            control->reply.outcome = LS_OUTCOME_REFUSED;
            control->state.word = LS_ANSWERED;
            host.expected = LS_BAD_FIELD;
        } else {
            control->capacity = control->request.payload_bytes + how % 4 * 64;
            control->lease = LS_LEASE_IN_USE;
            control->state.word = LS_ADMITTED;
        }
        return;
    case LS_POSTED:
    case LS_RUNNING:
        return answer(how);
    case LS_HELD:
        control->state.word = LS_ANSWERED;
    }
}

static void misbehave(uint8_t how) {
    ls_control *control = host.control;
    uint64_t number = next_number();
    host.broke_protocol = true;
    switch (how % 11) {
    case 0:
        control->state.word = (uint32_t)number;
        return;
    case 1:
        control->lease = (uint32_t)number;
        return;
    case 2:
        control->capacity = number;
        return;
    case 3:
        memcpy((char *)control + next(), &number, 1 << next() % 4);
        return;
    case 4:
        memset(&control->reply, (int)number, sizeof control->reply);
        return;
    case 5:
        memset(control->reply.message, '%', LS_MESSAGE_BYTES);
        control->reply.outcome = number;
        return;
    case 6:
        memcpy(payload() + next() * 8, &number, 8);
        return;
    case 7:
        return (void)!pwrite(host.doorbell, &number, 8, next() % 2 * 8);
    case 8:
        return (void)send(host.socket, &number, 8, MSG_NOSIGNAL | MSG_DONTWAIT);
    case 9:
        memcpy(&control->reply.extremes, &number, sizeof control->reply.extremes);
        return;
    default:
        host.wakes_in_vain = true;
    }
}

static void move(uint8_t how) {
    if (!host.control || host.ended) return;
    if (how < 208) return advance(how);
    if (how < 244) return misbehave(next());
    host.ended = true;
    if (how & 1) return (void)shutdown(host.socket, SHUT_RDWR);
    /* A real host leaves an answer in place, but the rank may not count on that. */
    host.control->state.word = LS_CLOSED;
}

static void before_load(const void *address) {
    if (!host.rank_control || (uintptr_t)address - host.rank_control >= sizeof(ls_control)) return;
    CHECK(++loads < MOST_LOADS, "the rank spins for ever");
    if (next() >= 192) move(next());
    uint32_t state = host.control->state.word;
    host.showed_answer |= state == LS_ANSWERED || state == LS_HELD;
}

#define TRACE_LOADS(bytes)                                                                         \
    void __sanitizer_cov_load##bytes(const void *address);                                         \
    void __sanitizer_cov_load##bytes(const void *address) {                                        \
        before_load(address);                                                                      \
    }
TRACE_LOADS(1)
TRACE_LOADS(2)
TRACE_LOADS(4)
TRACE_LOADS(8)
TRACE_LOADS(16)

static void pass_time(int64_t nanoseconds) {
    CHECK((now += nanoseconds) < deadline, "the rank waits for ever");
}

long fake_futex(int operation, unsigned seen, const struct timespec *limit) {
    if (operation == FUTEX_WAKE) return 0;
    CHECK(limit, "a wait without a deadline");
    uint8_t how = next();
    if (how % 8 != 7) move(how);
    if (host.control->state.word != seen) return 0;
    if (host.wakes_in_vain && !host.ended) return pass_time(LS_SECOND / 1000), 0;
    if (how == 7) return errno = EINTR, -1;
    pass_time(limit->tv_sec * LS_SECOND + limit->tv_nsec);
    return errno = ETIMEDOUT, -1;
}

int fake_clock(clockid_t clock, struct timespec *reading) {
    (void)clock;
    *reading = (struct timespec){now / LS_SECOND, now % LS_SECOND};
    return 0;
}

void *fake_mmap(void *address, size_t bytes, int protection, int flags, int file, off_t offset) {
    void *memory = mmap(address, bytes, protection, flags, file, offset);
    if (!offset && bytes == sizeof(ls_control)) host.rank_control = (uintptr_t)memory;
    return memory;
}

/* The machine's memory ends here, so that a huge capacity cannot use up the real one. */
int fake_fallocate(int file, int mode, off_t offset, off_t bytes) {
    if (!mode && offset + bytes > FILE_BYTES) return errno = ENOSPC, -1;
    return fallocate(file, mode, offset, bytes);
}

static int new_file(void) {
    int file = memfd_create("fuzz", 0);
    CHECK(!ftruncate(file, FILE_BYTES), "%s", strerror(errno));
    return file;
}

/* The rank has connected and sent its hello. The welcome may be wrong in any way, or not come. */
ssize_t fake_recvmsg(int socket, struct msghdr *received, int flags) {
    disconnect();
    host.socket = accept(listener, NULL, NULL), host.memfd = new_file(), host.doorbell = new_file();
    host.control = mmap(NULL, FILE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, host.memfd, 0);
    recv(host.socket, NULL, 0, MSG_DONTWAIT);
    uint8_t how = next();
    uint64_t welcome[4] = {LS_WIRE_MAGIC, how % 4};
    size_t bytes = sizeof(ls_welcome), files = 2;
    if ((host.broke_protocol = how >= 240)) {
        if (how & 1) welcome[next() % 2] = next_number();
        if (how & 2) bytes = next() % sizeof welcome;
        if (how & 4) files = next() % 4;
    }
    int memfds[] = {host.memfd, host.doorbell, host.memfd};
    union {
        char bytes[CMSG_SPACE(sizeof memfds)];
        struct cmsghdr header;
    } rights = {.header = {CMSG_LEN(files * sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
    memcpy(CMSG_DATA(&rights.header), memfds, sizeof memfds);
    struct msghdr packet = {.msg_iov = &(struct iovec){welcome, bytes},
                            .msg_iovlen = 1,
                            .msg_control = files ? &rights : NULL,
                            .msg_controllen = files ? CMSG_SPACE(files * sizeof(int)) : 0};
    if ((host.ended = how == 239))
        shutdown(host.socket, SHUT_RDWR);
    else if (how != 240)
        sendmsg(host.socket, &packet, MSG_NOSIGNAL);
    return recvmsg(socket, received, flags | MSG_DONTWAIT);
}

static void check_unchanged(void) {
    CHECK(!memcmp(&fields, &before, sizeof fields), "a field changed without LS_OK");
}

static ls_status resume(ls_request *request, ls_status status) {
    for (; status == LS_WAITING; status = ls_request_resume(request)) check_unchanged();
    return status;
}

static void check_outcome(ls_status status, int64_t began) {
    bool answered = status == LS_OK || status == LS_REJECTED || status == LS_BAD_FIELD;
    CHECK(!answered || host.showed_answer, "status %d, although the host never answered", status);
    if (!host.broke_protocol)
        CHECK(answered                 ? status == host.expected
              : status == LS_TIMED_OUT ? now - began >= TIMEOUT
                                       : status == LS_HOST_LOST && host.ended,
              "status %d from a sound host", status);
    for (uint32_t i = 0, row = 0; status == LS_OK && i < MOST_CELLS; i++) {
        if (!fields.active[i]) continue;
        CHECK(host.broke_protocol || (fields.y[i] == fields.x[i][0] + 2 * fields.x[i][1] &&
                                      fields.z[i] == (row++ % host.z_period == 1)),
              "cell %u is wrong", i);
        before.y[i] = fields.y[i], before.z[i] = fields.z[i];
    }
    check_unchanged();
}

/* Returns LS_WAITING if the rank cancelled it. */
static ls_status exchange(ls_port *port, ls_binding *binding, const ls_cells *active, uint8_t how) {
    ls_request *request = NULL;
    bool submits = how & 1, cancels = how % 16 >= 14;
    ls_status status = ls_port_start(port, &request, binding, active, 0, 0, submits);
    if (!cancels) status = resume(request, status);
    if (submits && status == LS_OK) {
        check_unchanged();
        if (how & 2) move(next());
        status = cancels ? LS_WAITING : resume(request, ls_wait(request));
    }
    if (status != LS_OK && status != LS_WAITING)
        CHECK(strnlen(ls_request_message(request), LS_MESSAGE_BYTES) % LS_MESSAGE_BYTES, "message");
    ls_port_return(&request);
    return status;
}

/* An agent polls, and its rank keeps the time. */
static ls_status poll_relay(ls_relay_link *relay) {
    for (int64_t began = now; now - began < TIMEOUT; pass_time(TIMEOUT / 4)) {
        ls_status status = ls_relay_link_poll(relay);
        if (status != LS_WAITING) return status;
        move(next());
    }
    return LS_TIMED_OUT;
}

static ls_status exchange_by_relay(ls_request *request, ls_relay_link **relay, ls_binding *binding,
                                   const ls_cells *active) {
    static _Alignas(64) char body[LS_PAYLOAD_OFFSET];
    ls_relay_header header;
    CHECK(!ls_remote_begin(request, binding, active, 0, 0, 0, &header) &&
              !ls_remote_pack(request, body),
          "%s", ls_request_message(request));
    if (!*relay && !(*relay = ls_relay_link_open(&spec)))
        return ls_remote_deliver(request, LS_HOST_LOST, NULL);
    ls_relay_link_ask(*relay, &header);
    ls_status status = poll_relay(*relay);
    if (status == LS_OK && !ls_relay_link_reply(*relay)) {
        memcpy(ls_relay_link_payload(*relay), body, header.input_bytes);
        ls_relay_link_post(*relay);
        ls_remote_sent(request);
        if ((status = poll_relay(*relay)) == LS_OK)
            memcpy(body, ls_relay_link_payload(*relay), header.request.payload_bytes);
    }
    ls_status outcome = ls_remote_deliver(request, status, ls_relay_link_reply(*relay));
    if (status == LS_OK)
        ls_relay_link_finish(*relay);
    else
        ls_relay_link_close(*relay), *relay = NULL;
    return outcome;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    int free_before = free_descriptors();
    script = data, script_end = data + size, now = LS_SECOND;
    ls_port *port = ls_port_create(&spec);
    ls_binding *binding = ls_binding_create(port);
    ls_array views[] = {matrix(fields.x, LS_FLOAT64, MOST_CELLS, 2),
                        matrix(fields.z, LS_FLOAT32, MOST_CELLS, 1),
                        matrix(fields.y, LS_FLOAT64, MOST_CELLS, 1)};
    char message[LS_MESSAGE_BYTES];
    CHECK(ls_bind(binding, views, message) == LS_OK, "%s", message);
    ls_request *remote = next() % 4 == 3 ? ls_request_create(port) : NULL;
    ls_relay_link *relay = NULL;

    while (script < script_end) {
        int cells = next() % (MOST_CELLS + 1);
        /* An empty request never goes through a relay. */
        for (int i = 0; i < MOST_CELLS; i++) {
            fields.active[i] = i < cells + !!remote && i % 5 != 1;
            fields.x[i][0] = i, fields.x[i][1] = cells, fields.y[i] = fields.z[i] = -1;
        }
        before = fields;
        ls_array mask = matrix(fields.active, LS_BOOL8, MOST_CELLS, 1);
        ls_cells active = {.active = &mask};
        int64_t began = now;
        deadline = now + 4 * TIMEOUT, loads = 0, host.showed_answer = false;
        ls_status status = remote ? exchange_by_relay(remote, &relay, binding, &active)
                                  : exchange(port, binding, &active, next());
        status == LS_WAITING ? check_unchanged() : check_outcome(status, began);
    }

    if (relay) ls_relay_link_close(relay);
    if (remote) ls_request_destroy(remote);
    ls_binding_destroy(binding);
    ls_port_destroy(port);
    disconnect();
    CHECK(free_descriptors() == free_before, "a descriptor was left open");
    return 0;
}

int LLVMFuzzerInitialize(int *count, char ***arguments) {
    (void)count, (void)arguments;
    static const double bounds[] = {0, 1};
    /* z comes first, because a reply's extremes spare the check of only the leading outputs. */
    static const ls_field_spec names[] = {{"x", 2, 0, .first_column = 0},
                                          {"z", 1, 1, 0, 1, .parameters = bounds},
                                          {"y", 1, 2, .first_column = 0}};
    static const double zero = 0;
    static const ls_fill_spec fills[] = {{.output = 1, .constant = &zero}};
    spec = (ls_port_spec){.programme = "fuzz",
                          .signature = {42,
                                        1,
                                        2,
                                        {{LS_FLOAT64, 2, LS_PER_ROW},
                                         {LS_FLOAT32, 1, LS_PER_ROW},
                                         {LS_FLOAT64, 1, LS_PER_ROW}},
                                        .alignment = 0},
                          .input_count = 1,
                          .output_count = 2,
                          .fields = names,
                          .timeout = (double)TIMEOUT / LS_SECOND,
                          .profile_every = 2,
                          .fallback = {.fills = fills, .fill_count = 1},
                          .capture_bytes = 256,
                          .observations = 2};
    listener = listen_at(spec.address, 0);
    return 0;
}
