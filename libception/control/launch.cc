#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>

#include "common/protocol.h"
#include "common/seccomp.h"
#include "common/system.h"
#include "control/private_folder.h"
#include "libception/control.h"
#include "rocketnet/events.h"
#include "rocketnet/log.h"

namespace libception {
namespace {

namespace fs = std::filesystem;
using rocketnet::quote;

constexpr const char* kShimName = "libdeception.so";
constexpr const char* kReady = "ready";
/// The pause between scans of /proc. One scan is not enough: a process may fork and end during it.
constexpr Duration kScanInterval = std::chrono::milliseconds(50);

Result<void> add_shim_to_preload() {
  return find_shim().map([](const std::string& shim) {
    const char* const others = std::getenv("LD_PRELOAD");
    std::string list = others == nullptr ? "" : others;
    if (list.find(kShimName) == std::string::npos) list += (list.empty() ? "" : ":") + shim;
    ::setenv("LD_PRELOAD", list.c_str(), 1);
  });
}

Result<fs::path> make_private_folder() {
  for (const char* const parent : kPrivateParents) {
    std::string folder = fmt::format("{}/{}XXXXXX", parent, kPrivatePrefix);
    if (::mkdtemp(folder.data()) == nullptr) continue;
    // A server that root starts has workers of another user.
    if (::geteuid() == 0) ::chmod(folder.c_str(), 0711);
    return folder;
  }
  return fail(system_error("cannot make a folder in /dev/shm or /tmp"));
}

/// Detaches from the terminal and closes all inherited descriptors but two, which become 3 and 4.
/// Whoever reads the command's output must see its end, and the terminal's signals are not for us.
void detach(int first, int second) {
  ::setsid();
  ::prctl(PR_SET_NAME, "reception");
  std::ignore = ::chdir("/");
  first = ::fcntl(first, F_DUPFD, 5);
  second = ::fcntl(second, F_DUPFD, 5);
  const int nothing = ::open("/dev/null", O_RDWR);
  for (const int standard : {0, 1, 2}) ::dup2(nothing, standard);
  ::dup2(first, 3);
  ::dup2(second, 4);
  ::closefrom(5);
}

bool adopts_orphans() {
  int subreaper = 0;
  ::prctl(PR_GET_CHILD_SUBREAPER, &subreaper);
  return subreaper != 0 || ::getpid() == 1;
}

Fd watch_for_stop_signals() {
  sigset_t signals;
  ::sigemptyset(&signals);
  for (const int signal : {SIGTERM, SIGINT}) ::sigaddset(&signals, signal);
  ::sigprocmask(SIG_BLOCK, &signals, nullptr);
  return Fd(::signalfd(-1, &signals, SFD_CLOEXEC));
}

void write_status(Fd pipe, std::string_view status) {
  std::ignore = ::write(pipe.get(), status.data(), status.size());
}

/// Finds processes that will call a socket but have no shim yet: they are still being loaded, or
/// are static programs that may start others.
class ChildFinder {
 public:
  explicit ChildFinder(const fs::path& socket)
      : entry_(fmt::format("{}={}", kSocketVariable, socket.string()) + '\0') {}

  [[nodiscard]] bool exist() {
    if (!latest_.empty() && will_call(latest_)) return true;
    const std::vector<fs::path> processes = list_folder("/proc");
    const auto found =
        std::ranges::find_if(processes, [this](auto& each) { return will_call(each); });
    latest_ = found == processes.end() ? fs::path() : *found;
    return !latest_.empty();
  }

 private:
  [[nodiscard]] bool will_call(const fs::path& process) const {
    // In the middle of `exec` there is a program, but no arguments and no environment yet.
    std::error_code error;
    if (fs::read_symlink(process / "exe", error).empty()) return false;
    return read_text(process / "cmdline").empty() ||
           read_text(process / "environ").find(entry_) != std::string::npos;
  }

  std::string entry_;
  fs::path latest_;
};

/// Serves until the process `command` and all other users are gone.
void serve_privately(const fs::path& folder, const Options& options, Fd command, Fd& status_pipe) {
  const Fd signals = watch_for_stop_signals();
  rocketnet::Worker worker({.wait = rocketnet::WaitPolicy::kSleep});
  const Reception reception(worker, {.socket = folder / kPrivateSocket}, options);
  write_status(std::move(status_pipe), kReady);

  ChildFinder children(folder / kPrivateSocket);
  bool done = false;
  bool was_in_use = true;
  rocketnet::Timer scan(worker, [&] {
    const bool in_use = reception.has_users() || children.exist();
    done |= !in_use && !was_in_use;
    was_in_use = in_use;
    scan.start(in_use ? 2 * kScanInterval : kScanInterval);
  });
  rocketnet::Watch ending(worker, command.get(), [&](rocketnet::Readiness) {
    ending.want({});
    scan.start({});
  });
  const rocketnet::Watch stop(worker, signals.get(), [&](rocketnet::Readiness) { done = true; });
  while (!done) worker.poll(std::chrono::hours(1));
}

[[noreturn]] void become_reception(const fs::path& folder, const Options& options, int command,
                                   int status_descriptor) {
  detach(command, status_descriptor);
  for (const int ignored : {SIGPIPE, SIGHUP}) ::signal(ignored, SIG_IGN);
  Fd status_pipe(4);
  try {
    serve_privately(folder, options, Fd(3), status_pipe);
  } catch (const std::exception& error) {
    write_status(std::move(status_pipe), error.what());
  }
  ::rmdir(folder.c_str());
  ::_exit(0);
}

/// Probes the shim's system calls in a child. It reports by a pipe, as SIGCHLD may be ignored.
bool survives_probe(const std::string& shim) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return false;
  const Fd verdict(ends[0]);
  Fd verdict_to_send(ends[1]);
  const pid_t child = ::fork();
  if (child == 0) {
    const rlimit no_core{};
    ::setrlimit(RLIMIT_CORE, &no_core);
    void* const library = ::dlopen(shim.c_str(), RTLD_NOW);
    void* const probe = library == nullptr ? nullptr : ::dlsym(library, kProbeFunction);
    if (probe != nullptr && reinterpret_cast<bool (*)()>(probe)()) {
      write_status(std::move(verdict_to_send), kReady);
    }
    ::_exit(0);
  }
  verdict_to_send.reset();
  char first = 0;
  const bool survived = ::read(verdict.get(), &first, 1) == 1;
  if (child > 0) ::waitpid(child, nullptr, 0);
  return survived;
}

}  // namespace

Result<std::string> find_shim() {
  std::error_code error;
  const fs::path folder = fs::read_symlink("/proc/self/exe", error).parent_path();
  // These are the layouts of a build tree and of an installation.
  for (const char* const relative : {"../lib", LIBCEPTION_BIN_TO_LIB}) {
    const std::string shim = fs::canonical(folder / relative / kShimName, error);
    if (error) continue;
    if (shim.find_first_of(": ") == std::string::npos) return shim;
    return fail(Errc::kSystem, "LD_PRELOAD cannot name " + quote(shim) +
                                   ", which has a space or a colon in it; install it elsewhere");
  }
  return fail(Errc::kSystem, fmt::format("{} is not in the lib folder beside {}; install it again",
                                         kShimName, quote(folder.string())));
}

Result<void> approve_seccomp_filters() {
  ::unsetenv(kSeccompVariable);
  const std::optional<unsigned> filters = count_seccomp_filters();
  if (filters == 0U) return {};
  if (!filters) return fail(Errc::kDenied, "/proc does not tell of seccomp filters; mount it");
  const Result<std::string> shim = find_shim();
  if (!shim) return fail(shim.error());
  if (!survives_probe(*shim)) {
    return fail(Errc::kDenied,
                "a seccomp filter forbids system calls that the shim needs; "
                "docs/libception.md lists them");
  }
  ::setenv(kSeccompVariable, std::to_string(*filters).c_str(), 1);
  return {};
}

Result<void> preload_for(const std::string& socket) {
  const std::string path = fs::absolute(socket);  // The program may change its directory.
  if (const auto address = socket_address(path); !address) return fail(address.error());
  ::setenv(kSocketVariable, path.c_str(), 1);
  ::unsetenv(kModeVariable);
  return add_shim_to_preload();
}

Result<void> preload_alone(const Options& options) {
  const std::size_t window = options.window == 0 ? kUsualWindow : options.window;
  ::setenv(kModeVariable, "prefetch", 1);
  ::setenv(kWindowVariable, std::to_string(window).c_str(), 1);
  ::setenv(kSolidStateVariable, options.solid_state ? "on" : "off", 1);
  return add_shim_to_preload();
}

Result<std::string> start_private_reception(const Options& options) {
  const Fd self(static_cast<int>(::syscall(SYS_pidfd_open, ::getpid(), 0)));
  std::array<int, 2> ends{};
  if (!self || ::pipe2(ends.data(), O_CLOEXEC) != 0) {
    return fail(system_error("cannot start a private Reception"));
  }
  const Fd status_pipe(ends[0]);
  Fd status_writer(ends[1]);
  const Result<fs::path> folder = make_private_folder();
  if (!folder) return fail(folder.error());

  // It forks twice, so that the command finds no child that it did not start. A command that adopts
  // orphans would still find one, so there the intermediate process stays, as a child with no exit
  // signal, which `wait` does not see.
  const bool stays = adopts_orphans();
  const pid_t intermediate =
      stays ? static_cast<pid_t>(::syscall(SYS_clone, 0, 0, 0, 0, 0)) : ::fork();
  if (intermediate == 0) {
    if (::fork() == 0) become_reception(*folder, options, self.get(), status_writer.get());
    if (stays) {
      ::setsid();
      ::closefrom(0);
      ::wait(nullptr);
    }
    ::_exit(0);
  }
  status_writer.reset();
  if (intermediate > 0 && !stays) ::waitpid(intermediate, nullptr, 0);
  std::string status(1024, '\0');
  status.resize(std::max<ssize_t>(0, ::read(status_pipe.get(), status.data(), status.size())));
  if (status == kReady) return *folder / kPrivateSocket;
  ::rmdir(folder->c_str());
  return fail(Errc::kSystem,
              "cannot start a private Reception: " +
                  (status.empty() ? "no process could be made; check ulimit -u" : status));
}

}  // namespace libception
