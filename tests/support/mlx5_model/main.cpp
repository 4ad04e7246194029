// Usage: mlx5-model PRELOAD_LIBRARY [OPTION...] COMMAND...; contrib/on-mlx5-model is the way in.
// Starts COMMAND, and plays kernel and adapter for it and its children until it ends.
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <iostream>

#include "tests/support/mlx5_model/fabric.hpp"

namespace godwit::mlx5_model {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr int violation_status = 70;

class TemporaryFolder : Pinned {
public:
    TemporaryFolder() {
        check_system(::mkdtemp(name_.data()) != nullptr, "create a temporary folder");
    }
    ~TemporaryFolder() {
        std::error_code ignored;
        fs::remove_all(name_, ignored);
    }
    const std::string& name() const { return name_; }

private:
    std::string name_ = fs::temp_directory_path() / "mlx5-XXXXXX";
};

FileDescriptor listen_at(const std::string& path) {
    sockaddr_un address{.sun_family = AF_UNIX};
    if (path.size() >= sizeof address.sun_path) fail("TMPDIR is too long for a socket's name");
    path.copy(address.sun_path, path.size());
    FileDescriptor listener(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
    check_system(
        ::bind(listener.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) == 0 &&
            ::listen(listener.get(), SOMAXCONN) == 0,
        "listen for processes");
    return listener;
}

void prepend_to_variable(const char* name, const std::string& item) {
    const char* rest = std::getenv(name);
    ::setenv(name, (rest != nullptr ? concat(item, ':', rest) : item).c_str(), 1);
}

pid_t start(char** command, const std::string& preload, const std::string& root,
            const sigset_t& blocked) {
    const pid_t child = ::fork();
    check_system(child >= 0, "start the command");
    if (child != 0) return child;
    ::sigprocmask(SIG_UNBLOCK, &blocked, nullptr);
    ::prctl(PR_SET_PDEATHSIG, SIGTERM);
    ::setenv("SYSFS_PATH", root.c_str(), 1);
    prepend_to_variable("LD_PRELOAD", preload);
    prepend_to_variable("ASAN_OPTIONS", "verify_asan_link_order=0");
    ::execvp(command[0], command);
    std::cerr << "mlx5 model: cannot run " << command[0] << ": " << explain_errno(errno) << '\n';
    ::_exit(127);
}

// Spinning ranks may hold every core. Since Linux 6.12, a task with a short slice runs as soon as
// it wakes; older kernels ignore the request.
void ask_for_prompt_wakeups() {
    struct {
        std::uint32_t size, policy;
        std::uint64_t flags;
        std::int32_t nice;
        std::uint32_t priority;
        std::uint64_t slice_ns, deadline, period;
    } attributes{.size = sizeof attributes, .slice_ns = 100'000};
    ::syscall(SYS_sched_setattr, 0, &attributes, 0);
    ::prctl(PR_SET_TIMERSLACK, 1);
}

void accept_context(Fabric& fabric, int listener) {
    Context& context = fabric.contexts.emplace_back();
    context.socket = FileDescriptor(::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC));
    ucred peer{};
    socklen_t length = sizeof peer;
    context.gone = ::getsockopt(context.socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0;
    context.process = peer.pid;
}

void serve(Fabric& fabric, Context& context) {
    std::array<std::byte, 1024> buffer{};
    const ssize_t length = ::recv(context.socket.get(), buffer.data(), buffer.size(), 0);
    if (length <= 0) {
        context.gone = true;
        return;
    }
    Bytes message = std::span(buffer).first(length);
    context.origin = take<Envelope>(message);
    const int code = run_command(fabric, context, message);
    ::send(context.socket.get(), &code, sizeof code, MSG_NOSIGNAL);
}

// Passes a signal on to the child, or gives its exit status once it has ended.
std::optional<int> handle_signal(int signals, pid_t child) {
    signalfd_siginfo signal{};
    check_system(::read(signals, &signal, sizeof signal) > 0, "read a signal");
    // A terminal signals the whole process group by itself.
    if (signal.ssi_signo != SIGCHLD && signal.ssi_code != SI_KERNEL) {
        ::kill(child, static_cast<int>(signal.ssi_signo));
    }
    int status = 0;
    if (::waitpid(child, &status, WNOHANG) != child) return std::nullopt;
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

int serve_until_exit(Fabric& fabric, int listener, int signals, pid_t child) {
    Clock::time_point last_work = Clock::now();
    std::vector<pollfd> watched;
    for (;;) {
        const bool worked = fabric.options.hold == 0 && fabric.step();
        if (worked) last_work = fabric.now;
        fabric.contexts.remove_if([](const Context& context) { return context.gone; });

        // Nothing announces a doorbell, so look again soon, and less often as the quiet lasts.
        const auto pause =
            std::clamp<std::chrono::nanoseconds>((Clock::now() - last_work) / 8, 20us, 1ms);
        const timespec timeout{0, worked ? 0 : pause.count()};
        watched = {{signals, POLLIN, 0}, {listener, POLLIN, 0}};
        for (const Context& context : fabric.contexts)
            watched.push_back({context.socket.get(), POLLIN, 0});
        if (::ppoll(watched.data(), watched.size(), &timeout, nullptr) <= 0) continue;

        last_work = Clock::now();
        for (std::size_t index = 2; Context& context : fabric.contexts) {
            if (watched[index++].revents != 0) serve(fabric, context);
        }
        if (watched[1].revents != 0) accept_context(fabric, listener);
        if (watched[0].revents == 0) continue;
        if (const auto status = handle_signal(signals, child)) return *status;
    }
}

void print(const Statistics& counts) {
    std::cerr << concat("mlx5 model: requests ", counts.requests, " doorbells ", counts.doorbells,
                        " blueflame ", counts.blueflame, " send-completions ",
                        counts.send_completions, " receive-completions ",
                        counts.receive_completions, " receiver-not-ready ",
                        counts.receiver_not_ready, " objects ", counts.objects, '\n');
}

int run(std::span<char*> arguments) {
    Fabric fabric;
    std::size_t next = 2;
    for (; next < arguments.size() && arguments[next][0] == '-'; ++next) {
        const std::string word = arguments[next];
        if (word == "--help") {
            std::cout << Options::usage();
            return 0;
        }
        if (word != "--") fabric.given.apply(word);
    }
    if (next >= arguments.size()) fail("no command to run; try --help");
    fabric.options = fabric.given;
    fabric.random.seed(fabric.options.seed);

    const TemporaryFolder root;
    create_sysfs(root.name(), fabric.options);
    const FileDescriptor listener = listen_at(root.name() + socket_name);
    sigset_t handled;
    sigemptyset(&handled);
    for (const int signal : {SIGCHLD, SIGINT, SIGTERM, SIGHUP}) sigaddset(&handled, signal);
    pthread_sigmask(SIG_BLOCK, &handled, nullptr);
    const FileDescriptor signals(::signalfd(-1, &handled, SFD_CLOEXEC));

    const pid_t child = start(&arguments[next], arguments[1], root.name(), handled);
    ask_for_prompt_wakeups();
    const int status = serve_until_exit(fabric, listener.get(), signals.get(), child);
    if (fabric.given.statistics != 0) print(fabric.statistics);
    return fabric.violated ? violation_status : status;
}

}  // namespace
}  // namespace godwit::mlx5_model

int main(int count, char** arguments) {
    try {
        return godwit::mlx5_model::run({arguments, static_cast<std::size_t>(count)});
    } catch (const std::exception& error) {
        std::cerr << "mlx5 model: " << error.what() << '\n';
        return 2;
    }
}
