// A FUSE server that makes an image file answer like a 7200 rpm disk. See tools/slowdisk.
//
//   slowdisk_server IMAGE FOLDER
//
// FOLDER/disk is the image, served by one head. FOLDER/control gives counters when read, and takes
// "delay=0|1", "hold=0|1", "ncq=N" and "reset". Times come from a model clock, so the server's own
// lateness does not add up while requests are queued.

#define FUSE_USE_VERSION 34
#include <fcntl.h>
#include <fuse_lowlevel.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cmath>
#include <condition_variable>
#include <cstdio>
#include <deque>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr double kBytesPerSecond = 150e6;
constexpr double kRevolution = 60.0 / 7200;
constexpr double kShortestSeek = 0.0008;
constexpr double kMaxSeek = 0.0130;    // The image spans the whole stroke.
constexpr off_t kLookAhead = 1 << 20;  // An idle drive reads on into its buffer.
constexpr double kTimeout = 0.5;       // A request this old is no longer overtaken.
constexpr double kMaxHold = 90;        // A test that died must not leave the disk stuck.
constexpr std::size_t kLargestRequest = 1 << 20;

double now() { return Seconds(Clock::now().time_since_epoch()).count(); }

Clock::time_point at(double seconds) {
  return Clock::time_point(std::chrono::ceil<Clock::duration>(Seconds(seconds)));
}

struct Request {
  fuse_req_t handle;
  off_t offset;
  std::size_t length;
  std::vector<char> data{};  ///< Empty for a read.
  double arrived = now();

  [[nodiscard]] off_t end() const { return offset + static_cast<off_t>(length); }
};

class Drive {
 public:
  explicit Drive(int image) : image_(image), capacity_(::lseek(image, 0, SEEK_END)) {}

  [[nodiscard]] off_t capacity() const { return capacity_; }

  void submit(Request request) {
    const std::lock_guard lock(mutex_);
    queue_.push_back(std::move(request));
    work_.notify_one();
  }

  bool control(const std::string& line) {
    const std::lock_guard lock(mutex_);
    int value = 0;
    if (std::sscanf(line.c_str(), "delay=%d", &value) == 1) {
      delay_ = value != 0;
    } else if (std::sscanf(line.c_str(), "hold=%d", &value) == 1) {
      held_until_ = value != 0 ? now() + kMaxHold : 0;
    } else if (std::sscanf(line.c_str(), "ncq=%d", &value) == 1 && value > 0) {
      reorder_window_ = value;
    } else if (line.starts_with("reset")) {
      requests_ = seeks_ = read_bytes_ = 0;
      busy_ = 0;
    } else {
      return false;
    }
    work_.notify_one();
    return true;
  }

  std::string counters() {
    const std::lock_guard lock(mutex_);
    using std::to_string;
    return "requests=" + to_string(requests_) + " seeks=" + to_string(seeks_) +
           " read_bytes=" + to_string(read_bytes_) + " busy_s=" + to_string(busy_) +
           " queued=" + to_string(queue_.size()) + "\n";
  }

  [[noreturn]] void serve() {
    ::prctl(PR_SET_TIMERSLACK, 1);
    std::vector<char> buffer(kLargestRequest);
    for (;;) {
      const auto [request, done] = take();
      const bool reads = request.data.empty();
      const ssize_t count =
          reads ? ::pread(image_, buffer.data(), request.length, request.offset)
                : ::pwrite(image_, request.data.data(), request.length, request.offset);
      const int cause = errno;
      std::this_thread::sleep_until(at(done));
      if (count < 0) {
        fuse_reply_err(request.handle, cause);
      } else if (reads) {
        fuse_reply_buf(request.handle, buffer.data(), count);
      } else {
        fuse_reply_write(request.handle, count);
      }
    }
  }

 private:
  static double time_to_pass(off_t bytes) { return static_cast<double>(bytes) / kBytesPerSecond; }

  [[nodiscard]] bool needs_no_seek(const Request& request) const {
    return request.offset >= head_ && request.offset - head_ < kLookAhead;
  }

  /// Returns when the request's first byte would pass under the head, were it served next.
  [[nodiscard]] double reach(const Request& request) const {
    if (needs_no_seek(request)) {
      const double buffered = request.data.empty() ? time_to_pass(kLookAhead) : 0;
      return std::max(head_time_, request.arrived - buffered) +
             time_to_pass(request.offset - head_);
    }
    const double stroke =
        static_cast<double>(std::abs(request.offset - head_)) / static_cast<double>(capacity_);
    const double on_track = std::max(head_time_, request.arrived) + kShortestSeek +
                            (kMaxSeek - kShortestSeek) * std::sqrt(stroke);
    const double turns = (time_to_pass(request.offset) - on_track) / kRevolution;
    return on_track + (turns - std::floor(turns)) * kRevolution;
  }

  /// Picks the quickest to reach among the oldest, but never from the middle of a run of
  /// neighbours, which a drive joins. An overdue one goes first, unless the transfer can simply go
  /// on.
  std::deque<Request>::iterator choose() {
    const auto in_mid_run = [&](const Request& request) {
      return std::any_of(queue_.begin(), queue_.end(),
                         [&](const Request& other) { return other.end() == request.offset; });
    };
    auto best = queue_.begin();
    const auto last = best + std::min(reorder_window_, std::ssize(queue_));
    for (auto each = best; each != last; ++each) {
      if (reach(*each) < reach(*best) && !in_mid_run(*each)) best = each;
    }
    const bool overdue = now() - queue_.front().arrived > kTimeout;
    return overdue && !needs_no_seek(*best) ? queue_.begin() : best;
  }

  /// Returns the next request, and when it will be done.
  std::pair<Request, double> take() {
    std::unique_lock lock(mutex_);
    while (queue_.empty() || now() < held_until_) work_.wait_for(lock, std::chrono::seconds(1));
    const auto chosen = choose();
    Request request = std::move(*chosen);
    queue_.erase(chosen);
    const double done =
        delay_ ? reach(request) + time_to_pass(request.end() - request.offset) : now();
    ++requests_;
    seeks_ += needs_no_seek(request) ? 0 : 1;
    read_bytes_ += request.data.empty() ? request.length : 0;
    busy_ += std::max(0.0, done - std::max(head_time_, request.arrived));
    head_ = request.end();
    head_time_ = done;
    return {std::move(request), done};
  }

  const int image_;
  const off_t capacity_;
  std::mutex mutex_;  ///< Guards all that follows.
  std::condition_variable work_;
  std::deque<Request> queue_;
  bool delay_ = true;
  double held_until_ = 0;
  std::ptrdiff_t reorder_window_ = 32;
  off_t head_ = 0;        ///< The end of the last transfer,
  double head_time_ = 0;  ///< and when the head passed it.
  std::size_t requests_ = 0;
  std::size_t seeks_ = 0;
  std::size_t read_bytes_ = 0;
  double busy_ = 0;
};

enum Inode : fuse_ino_t { kNone, kRoot, kDisk, kControl };
constexpr double kForEver = 1e6;

Drive& drive_of(fuse_req_t handle) { return *static_cast<Drive*>(fuse_req_userdata(handle)); }

struct stat attributes_of(fuse_req_t handle, fuse_ino_t inode) {
  struct stat about {};
  about.st_ino = inode;
  about.st_nlink = 1;
  about.st_mode = inode == kRoot ? S_IFDIR | 0700 : S_IFREG | 0600;
  about.st_size = inode == kDisk ? drive_of(handle).capacity() : 0;
  return about;
}

fuse_lowlevel_ops operations() {
  fuse_lowlevel_ops on{};
  on.init = [](void*, fuse_conn_info* connection) {
    connection->max_write = kLargestRequest;
    // The drive must see its whole queue.
    connection->max_background = connection->congestion_threshold = 1024;
  };
  on.lookup = [](fuse_req_t handle, fuse_ino_t, const char* text) {
    const std::string_view name = text;
    const Inode inode = name == "disk" ? kDisk : name == "control" ? kControl : kNone;
    const fuse_entry_param entry{inode, 0, attributes_of(handle, inode), kForEver, kForEver};
    inode == kNone ? fuse_reply_err(handle, ENOENT) : fuse_reply_entry(handle, &entry);
  };
  on.getattr = [](fuse_req_t handle, fuse_ino_t inode, fuse_file_info*) {
    const struct stat about = attributes_of(handle, inode);
    fuse_reply_attr(handle, &about, kForEver);
  };
  on.open = [](fuse_req_t handle, fuse_ino_t, fuse_file_info* file) {
    file->direct_io = 1;  // No second page cache between the loop device and the head.
    fuse_reply_open(handle, file);
  };
  on.read = [](fuse_req_t handle, fuse_ino_t inode, size_t length, off_t offset, fuse_file_info*) {
    if (inode == kDisk && length <= kLargestRequest) {
      return drive_of(handle).submit({handle, offset, length});
    }
    const std::string text = offset == 0 ? drive_of(handle).counters() : "";
    inode == kDisk ? fuse_reply_err(handle, EIO)
                   : fuse_reply_buf(handle, text.data(), std::min(length, text.size()));
  };
  on.write = [](fuse_req_t handle, fuse_ino_t inode, const char* data, size_t length, off_t offset,
                fuse_file_info*) {
    Drive& drive = drive_of(handle);
    if (inode == kDisk) return drive.submit({handle, offset, length, {data, data + length}});
    drive.control({data, length}) ? fuse_reply_write(handle, length)
                                  : fuse_reply_err(handle, EINVAL);
  };
  return on;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::fputs("usage: slowdisk_server IMAGE FOLDER\n", stderr);
    return 2;
  }
  Drive drive(::open(argv[1], O_RDWR));
  if (drive.capacity() <= 0) {
    std::fprintf(stderr, "slowdisk_server: %s is missing or empty\n", argv[1]);
    return 3;
  }
  const fuse_lowlevel_ops on = operations();
  fuse_args arguments = FUSE_ARGS_INIT(1, argv);
  fuse_session* const session = fuse_session_new(&arguments, &on, sizeof on, &drive);
  if (session == nullptr || fuse_session_mount(session, argv[2]) != 0) return 3;
  std::thread([&] { drive.serve(); }).detach();
  // This serves until unmounted. The drive's thread is still running, so nothing is destroyed.
  ::_exit(fuse_session_loop(session) == 0 ? 0 : 3);
}
