// Runs one launch: each GPU thread is a fiber, and any memory access may hand over to another.
// It also checks every access against the launch's arrays, and counts the loads.

#include <signal.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <random>
#include <unordered_map>
#include <vector>

constexpr int WARP = 32, TEAM = 8;
constexpr int STACK_BYTES = 16384;     // in lock step, a quarter of a million fibers are alive
constexpr int RESIDENT_THREADS = 512;  // on a random schedule; their warps come from any block
constexpr int ACCESS_LIMIT = 1 << 21;  // per thread; past it, the thread is going round a cycle

unsigned long long shared_memory[48 * 1024 / 8];

// These four mirror runtime.py.
enum Outcome { DONE, OUT_OF_BOUNDS, MISALIGNED, DIVERGENT_BARRIER, ENDLESS_LOOP };

enum Memory { GLOBAL, SHARED, MEMORIES };

struct Span {
    uintptr_t start, bytes;
};

struct Launch {
    void (*kernel)(void**);
    void** arguments;
    const Span* arrays;
    long array_count, blocks, threads, shared_bytes, in_teams;
    long patience;  // accesses between switches, at most; 0 is lock step
    unsigned long seed;
    long loads[MEMORIES], chain[MEMORIES];  // results: of all threads, and of the busiest one
};

namespace {

typedef void* Context[5];

struct alignas(64) Fiber {
    char stack[STACK_BYTES];  // first, so that a shallow fiber touches one page
    Context context;
    unsigned block, thread;
    int accesses, loads[MEMORIES], barrier;
};

// Where a team's threads hand each other values. One may be an exchange ahead of the others.
struct Mailbox {
    unsigned long long values[2][TEAM];
    long posts;
    int finished;
};

Launch* launch;
std::unordered_map<long, Mailbox> mailboxes;  // by team, while it runs
Outcome outcome;
Context scheduler;
Fiber* current;
std::vector<Fiber*> idle, running, waiting;
std::vector<long> warps;  // the order in which threads start
long started, to_start, turns_left;
uint64_t random_state;

uint32_t random_below(uint32_t limit) {
    random_state = random_state * 6364136223846793005 + 1442695040888963407;
    return (random_state >> 32) * limit >> 32;
}

[[gnu::noinline]] void jump(Context to) { __builtin_longjmp(to, 1); }

// Opaque to its callers, which would otherwise keep values in registers that other fibers use.
[[gnu::noipa]] void switch_context(Context from, Context to) {
    if (!__builtin_setjmp(from)) jump(to);
}

void yield() { switch_context(current->context, scheduler); }

void fail(Outcome why) {
    outcome = why;
    yield();
}

long team_number() { return (current->block * launch->threads + current->thread) / TEAM; }

void leave_team() {
    if (++mailboxes[team_number()].finished == TEAM) mailboxes.erase(team_number());
}

enum { RUNNABLE = 0, FINISHED = -1 };  // Fiber::barrier, unless it is a barrier's line

// Give `fiber` the next thread that has not started.
void assign(Fiber* fiber) {
    const long thread = warps.empty() ? started : warps[started / WARP] * WARP + started % WARP;
    ++started;
    fiber->block = thread / launch->threads;
    fiber->thread = thread % launch->threads;
    fiber->accesses = fiber->loads[GLOBAL] = fiber->loads[SHARED] = 0;
    fiber->barrier = RUNNABLE;
}

void fiber_main() {
    for (yield();; yield()) {
        while (true) {
            launch->kernel(launch->arguments);
            if (launch->in_teams) leave_team();
            for (const Memory memory : {GLOBAL, SHARED}) {
                long& chain = launch->chain[memory];
                chain = std::max<long>(chain, current->loads[memory]);
            }
            if (started == to_start || !launch->patience) break;
            assign(current);
        }
        current->barrier = FINISHED;
    }
}

// ucontext only gives a fiber its stack: it would cost a system call at every switch.
Fiber* take_fiber() {
    if (!idle.empty()) {
        current = idle.back();
        idle.pop_back();
        return current;
    }
    static ucontext_t start;
    current = new Fiber;
    getcontext(&start);
    start.uc_stack = {.ss_sp = current->stack, .ss_flags = 0, .ss_size = STACK_BYTES};
    makecontext(&start, fiber_main, 0);
    if (!__builtin_setjmp(scheduler)) setcontext(&start);
    return current;
}

// Returns whether the fiber can go on.
bool give_turn(Fiber* fiber) {
    current = fiber;
    turns_left = launch->patience ? random_below(launch->patience) : 0;
    switch_context(scheduler, fiber->context);
    if (fiber->barrier == RUNNABLE) return true;
    (fiber->barrier == FINISHED ? idle : waiting).push_back(fiber);
    return false;
}

// Until every thread has finished or reached a barrier.
void run_threads() {
    while (!running.empty() && outcome == DONE) {
        if (launch->patience) {
            Fiber*& chosen = running[random_below(running.size())];
            if (give_turn(chosen)) continue;
            chosen = running.back();
            running.pop_back();
        } else {
            std::erase_if(running, [](Fiber* fiber) { return outcome || !give_turn(fiber); });
        }
    }
}

// All of a block's threads must meet at the same barrier, and leave it as late as the slowest.
void release_barrier() {
    int slowest[MEMORIES] = {};
    for (const Fiber* fiber : waiting) {
        for (const Memory memory : {GLOBAL, SHARED}) {
            slowest[memory] = std::max(slowest[memory], fiber->loads[memory]);
        }
        if (fiber->barrier != waiting[0]->barrier) outcome = DIVERGENT_BARRIER;
    }
    if (long(waiting.size()) != launch->threads) outcome = DIVERGENT_BARRIER;
    for (Fiber* fiber : waiting) {
        std::ranges::copy(slowest, fiber->loads);
        fiber->barrier = RUNNABLE;
    }
    running.swap(waiting);
}

void run(long first, long count, long resident) {
    started = first;
    to_start = first + count;
    while (started < first + std::min(count, resident)) {
        running.push_back(take_fiber());
        assign(running.back());
    }
    for (run_threads(); !waiting.empty() && outcome == DONE; run_threads()) release_barrier();
}

std::vector<long> in_seeded_order(long count) {
    std::vector<long> order(count);
    std::iota(order.begin(), order.end(), 0);
    if (launch->patience) std::ranges::shuffle(order, std::minstd_rand(random_below(-1)));
    return order;
}

// There is one shared memory, so blocks that use it take turns. Other blocks interleave.
void run_launch() {
    const long threads = launch->blocks * launch->threads;
    warps.clear();
    mailboxes.clear();
    if (!launch->shared_bytes) {
        if (threads % WARP == 0) warps = in_seeded_order(threads / WARP);
        return run(0, threads, launch->patience ? RESIDENT_THREADS : threads);
    }
    for (const long block : in_seeded_order(launch->blocks)) {
        std::memset(shared_memory, 1 + random_below(255), launch->shared_bytes);
        if (outcome == DONE) run(block * launch->threads, launch->threads, launch->threads);
    }
}

inline bool holds(Span span, uintptr_t address, int bytes) {
    return address - span.start < span.bytes && address - span.start + bytes <= span.bytes;
}

inline void access(const void* cell, int bytes, bool is_load, int alignment) {
    const auto address = uintptr_t(cell);
    if (address - uintptr_t(current->stack) < STACK_BYTES) return;
    const Span shared = {uintptr_t(shared_memory), uintptr_t(launch->shared_bytes)};
    const Memory memory = holds(shared, address, bytes) ? SHARED : GLOBAL;
    if (memory == GLOBAL) {
        const Span *array = launch->arrays, *end = array + launch->array_count;
        while (array != end && !holds(*array, address, bytes)) ++array;
        if (array == end) fail(OUT_OF_BOUNDS);
    }
    current->loads[memory] += is_load;
    launch->loads[memory] += is_load;
    if (address & (alignment - 1)) fail(MISALIGNED);
    if (++current->accesses > ACCESS_LIMIT) fail(ENDLESS_LOOP);
    if (turns_left-- == 0) yield();
}

}  // namespace

extern "C" {

Outcome emulator_launch(Launch* request) {
    sigset_t all, before;  // a signal handler would overflow a fiber's stack
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    launch = request;
    outcome = DONE;
    random_state = launch->seed;
    run_launch();
    for (auto* abandoned : {&running, &waiting}) {
        for (Fiber* fiber : *abandoned) delete fiber;
        abandoned->clear();
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    return outcome;
}

unsigned emulator_thread() { return current->thread; }
unsigned emulator_block() { return current->block; }
unsigned emulator_block_size() { return launch->threads; }
void emulator_atomic(void* cell, int bytes) { access(cell, bytes, true, bytes); }

// Post a value, and wait for those of the rest of the team.
const unsigned long long* emulator_exchange(unsigned members, unsigned long long value) {
    Mailbox& box = mailboxes[team_number()];
    if (members != 0xFFu << (current->thread % WARP / TEAM * TEAM)) fail(DIVERGENT_BARRIER);
    const long round = box.posts++ / TEAM;
    box.values[round % 2][current->thread % TEAM] = value;
    while (box.posts < (round + 1) * TEAM) {
        if (box.finished) fail(DIVERGENT_BARRIER);
        yield();
    }
    return box.values[round % 2];
}

void emulator_barrier(int line) {
    current->barrier = line;
    yield();
}

// The hooks that -fsanitize=thread calls before each access. Its own library is never linked.
#define HOOKS(bytes)                                                          \
    void __tsan_read##bytes(void* cell) { access(cell, bytes, true, bytes); } \
    void __tsan_write##bytes(void* cell) { access(cell, bytes, false, bytes); }
HOOKS(1)
HOOKS(2)
HOOKS(4)
HOOKS(8)
HOOKS(16)

// A whole record is copied a field at a time.
void __tsan_read_range(void* cell, long bytes) { access(cell, bytes, true, 4); }
void __tsan_write_range(void* cell, long bytes) { access(cell, bytes, false, 4); }
void __tsan_init() {}
}
