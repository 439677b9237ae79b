#include "support/process.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <ctime>
#include <sstream>

namespace rocket::test {
namespace {

using rocketnet::Exception;
using rocketnet::internal::Fd;
using rocketnet::internal::system_error;

Fd open_file(const std::string& path, int flags) {
  Fd file(::open(path.c_str(), flags | O_CLOEXEC, 0600));
  if (!file) throw Exception(system_error("cannot open " + path));
  return file;
}

/// Returns the child's end. Ours never blocks.
Fd open_pipe(Fd& ours, bool we_read) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw Exception(system_error("cannot make a pipe"));
  ours = Fd(ends[we_read ? 0 : 1]);
  ::fcntl(ours.get(), F_SETFL, O_NONBLOCK);
  return Fd(ends[we_read ? 1 : 0]);
}

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> with_inherited(const std::vector<std::string>& given) {
  std::vector<std::string> all = given;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const auto replaces = [&](const std::string& other) {
      return other.starts_with(text.substr(0, text.find('=') + 1));
    };
    if (std::none_of(given.begin(), given.end(), replaces)) all.emplace_back(text);
  }
  return all;
}

pid_t spawn(Arguments command_line, std::vector<std::string> environment,
            const std::array<Fd, 3>& streams) {
  const auto words = pointers_to(command_line);
  const auto variables = pointers_to(environment);
  // The child holds copies of our sockets until it execs, which closes this pipe.
  Fd started;
  Fd childs_end = open_pipe(started, true);
  const pid_t child = ::fork();
  if (child < 0) throw Exception(system_error("cannot fork"));
  if (child == 0) {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    sigset_t none;
    ::sigemptyset(&none);
    ::sigprocmask(SIG_SETMASK, &none, nullptr);
    for (const int number : {SIGPIPE, SIGINT}) (void)std::signal(number, SIG_DFL);
    for (int i = 0; i < 3; ++i) ::dup2(streams.at(i).get(), i);
    ::execvpe(words[0], words.data(), variables.data());
    ::_exit(127);
  }
  childs_end.reset();
  char byte = 0;
  (void)eventually([&] { return ::read(started.get(), &byte, 1) == 0; });
  return child;
}

std::optional<std::string> find_line(std::string_view text, std::string_view marker, int& nth) {
  for (auto at = text.find(marker); at != std::string_view::npos; at = text.find(marker)) {
    const auto end = text.find('\n', at);
    if (end == std::string_view::npos) break;
    if (--nth == 0)
      return std::string(text.substr(0, end).substr(std::min(end, at + marker.size())));
    text.remove_prefix(end + 1);
  }
  return std::nullopt;
}

}  // namespace

Process::Process(Arguments command_line, const ProcessOptions& options)
    : name_(command_line.at(0)),
      output_path_(options.output_file.empty() ? folder_.path("output") : options.output_file) {
  constexpr int kCreate = O_WRONLY | O_CREAT | O_TRUNC | O_APPEND;
  const std::array streams{options.input_file.empty() ? open_pipe(input_, false)
                                                      : open_file(options.input_file, O_RDONLY),
                           open_file(output_path_, kCreate),
                           open_file(folder_.path("errors"), kCreate)};
  id_ = spawn(std::move(command_line), with_inherited(options.environment), streams);
}

Process::~Process() { kill(); }

void Process::write_input(std::string_view bytes, const Workers& workers) {
  const auto written = [&] {
    while (!bytes.empty()) {
      const ssize_t count = ::write(input_.get(), bytes.data(), bytes.size());
      if (count < 0) return errno == EPIPE;  // A child need not read all of its input.
      bytes.remove_prefix(count);
    }
    return true;
  };
  if (!eventually(written, workers)) give_up("it to read its input");
}

std::string Process::output() const { return read_file(output_path_); }

std::string Process::errors() const { return read_file(folder_.path("errors")); }

std::string Process::await_line(std::string_view marker, const Workers& workers, int nth) {
  std::optional<std::string> rest;
  const auto settled = [&] {
    const bool ended = !running();  // Asked first, so that its last words are not missed.
    int left = nth;
    rest = find_line(errors(), marker, left);
    if (!rest) rest = find_line(output(), marker, left);
    return rest || ended;
  };
  if (!eventually(settled, workers) || !rest) give_up(fmt::format("a line with \"{}\"", marker));
  return *rest;
}

void Process::signal(int number) const {
  if (!status_) ::kill(id_, number);
}

void Process::stop() {
  signal(SIGSTOP);
  await_stop();
}

void Process::await_stop() {
  siginfo_t info{};
  ::waitid(P_PID, id_, &info, WSTOPPED | WEXITED | WNOWAIT);
}

void Process::resume() const { signal(SIGCONT); }

void Process::kill() {
  signal(SIGKILL);
  (void)eventually([this] { return !running(); });
}

int Process::terminate(const Workers& workers) {
  signal(SIGTERM);
  return wait(workers);
}

int Process::wait(const Workers& workers, rocketnet::Duration timeout) {
  if (!eventually([this] { return !running(); }, workers, timeout)) give_up("it to exit");
  return status_.value();
}

bool Process::running() {
  if (int raw = 0; !status_ && ::waitpid(id_, &raw, WNOHANG) == id_) {
    status_ = WIFEXITED(raw) ? WEXITSTATUS(raw) : 128 + WTERMSIG(raw);
  }
  return !status_;
}

std::size_t Process::resident_bytes() const {
  std::size_t pages = 0;
  std::istringstream(read_file(fmt::format("/proc/{}/statm", id_))) >> pages >> pages;
  return pages * ::sysconf(_SC_PAGESIZE);
}

rocketnet::Duration Process::cpu_time() const {
  clockid_t clock = 0;
  timespec time{};
  if (::clock_getcpuclockid(id_, &clock) != 0 || ::clock_gettime(clock, &time) != 0) {
    throw Exception(system_error("cannot read the CPU time of " + name_, ESRCH));
  }
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

void Process::give_up(std::string_view waiting_for) {
  constexpr std::size_t kShown = 4096;
  throw std::runtime_error(
      fmt::format("{} ({}): gave up waiting for {}\nits output: {}\nits errors: {}", name_,
                  running() ? "running" : fmt::format("status {}", status_.value()), waiting_for,
                  output().substr(0, kShown), errors().substr(0, kShown)));
}

Outcome run(const Arguments& command_line, std::string_view input, const Workers& workers) {
  Process process(command_line);
  process.write_input(input, workers);
  process.close_input();
  const int status = process.wait(workers);
  return {status, process.output(), process.errors()};
}

}  // namespace rocket::test
