#include "deception/tracker.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <cerrno>

#include "common/page_cache.h"
#include "deception/directory_prefetcher.h"
#include "deception/file_queries.h"
#include "deception/isolated.h"
#include "deception/originals.h"
#include "deception/reception_client.h"
#include "deception/relaunch.h"
#include "deception/residency_cache.h"
#include "deception/settings.h"
#include "deception/syscall_guard.h"

namespace libception::shim {
namespace {

constexpr std::uint64_t kIgnoredCalls = 256;
constexpr std::uint64_t kCallsWithoutReception = 16;
constexpr std::int64_t kIdentityLifeMs = 1000;
constexpr std::uint64_t kOneKernelRead = 16 << 10;  // What the kernel reads of a file at first.
constexpr std::uint64_t kOwnSmallRead = 64 << 10;

// These are never freed, since other threads may still be reading at exit.
constinit Settings settings;
constinit ReceptionClient reception;
constinit DirectoryPrefetcher directory_prefetcher;
constinit ResidencyCache* shared_residency = nullptr;

/// Whether a file may have a disk behind it. Files of /proc and /sys claim a page at most, so a
/// file that small matters only during a directory walk.
bool is_of_interest(const struct stat& info, std::int64_t now_ms) {
  return S_ISREG(info.st_mode) &&
         (info.st_size > 4096 || (info.st_blocks > 0 && directory_prefetcher.is_active(now_ms)));
}

void remember(int descriptor, const struct stat& info, std::int64_t now_ms) {
  DescriptorSlot& slot = slot_of(descriptor);
  if (slot.owner.get() != owner_code(descriptor) || slot.ignored.get()) {
    slot.run_begin.set(0);
    slot.next.set(0);
  }
  slot.credit.set(0);
  slot.ignored.set(false);
  slot.file.set(identity_of(info));
  slot.device.set(info.st_dev);
  slot.size.set(info.st_size);
  slot.identified_ms.set(now_ms);
  slot.owner.set(owner_code(descriptor));
}

/// The slow path for one read that the descriptor's credit did not cover. If the data is known to
/// be cached, it makes no system call, and so acquires no guard.
class ReadPreparer {
 public:
  ReadPreparer(int descriptor, ResidencyCache& residency)
      : descriptor_(descriptor), slot_(slot_of(descriptor)), residency_(residency) {}

  void prepare(std::int64_t offset, std::uint64_t length) {
    if (settings.own_window == 0) {
      status_ = reception.status(now_ms_, guard_);
      if (status_ == nullptr) return ignore(kCallsWithoutReception);
    }
    const bool known = slot_.owner.get() == owner_code(descriptor_) && !slot_.ignored.get() &&
                       now_ms_ - slot_.identified_ms.get() < kIdentityLifeMs;
    if (!known && !identify()) return ignore(kIgnoredCalls);
    const DeviceState state = state_of_device();
    if (state == DeviceState::kIgnored) return ignore(kIgnoredCalls);
    if (!locate(offset, length)) return;

    const std::uint64_t small_read =
        status_ == nullptr ? kOwnSmallRead : status_->small_read.load();
    if (state == DeviceState::kIdle && size_ <= kSmallFile) return read_small_file();
    if (state == DeviceState::kIdle && run_ <= small_read) {
      // With no stream to protect, a small read is left to the kernel.
      return allow_up_to(need_.end + (small_read - run_));
    }
    if (is_known_cached()) return allow_up_to(round_up(need_.end, kGranule));
    if (!may_act()) return ignore(kIgnoredCalls);
    if (status_ == nullptr) return prefetch_own_window();
    call_reception(length);
  }

 private:
  void ignore(std::uint64_t calls) {
    slot_.owner.set(owner_code(descriptor_));
    slot_.ignored.set(true);
    slot_.credit.set(calls);
  }

  void allow_up_to(std::uint64_t end) { slot_.credit.set(end - std::min(end, slot_.next.get())); }

  bool identify() {
    struct stat info {};
    if (!guard_.try_acquire() || !raw_stat(descriptor_, info) || !is_of_interest(info, now_ms_))
      return false;
    remember(descriptor_, info, now_ms_);
    return just_identified_ = true;
  }

  [[nodiscard]] DeviceState state_of_device() {
    if (status_ != nullptr) return status_->state_of(slot_.device.get());
    const bool left_alone = !settings.solid_state && is_solid_state(slot_.device.get(), guard_);
    return left_alone ? DeviceState::kIgnored : DeviceState::kIdle;
  }

  /// Verifies the cached state, since probing a terminal or a tape would consume a byte.
  bool may_act() {
    if (!guard_.try_acquire()) return false;
    checked_ = checked_ || (filters_are_unchanged(false) && (just_identified_ || identify()) &&
                            only_reads_through_cache(descriptor_));
    return checked_;
  }

  /// Works out which bytes are needed. Returns false if none are.
  bool locate(std::int64_t offset, std::uint64_t length) {
    slot_.credit.set(0);
    if (offset == kOwnOffset && guard_.try_acquire()) offset = ::lseek(descriptor_, 0, SEEK_CUR);
    size_ = slot_.size.get();
    const auto begin = static_cast<std::uint64_t>(offset);
    if (offset < 0 || begin >= size_ || length == 0) return false;
    length = std::min(length, size_ - begin);
    need_ = {begin, begin + std::min(length, kLargestNeed)};
    // The slack is for stdio, whose reads are only estimated.
    if (begin < slot_.run_begin.get() || begin > slot_.next.get() + kOneKernelRead) {
      slot_.run_begin.set(begin);
    }
    run_ = begin + length - slot_.run_begin.get();
    slot_.next.set(begin + length);
    return true;
  }

  /// Whether the residency cache has all that is needed. Old entries are verified by a probe.
  bool is_known_cached() {
    const std::uint64_t file = slot_.file.get();
    for (auto at = round_down(need_.begin, kGranule); at < need_.end; at += kGranule) {
      const ResidencyCache::Entry entry = residency_.find(file, at, now_ms_);
      if (entry == ResidencyCache::Entry::kFresh) continue;
      if (entry == ResidencyCache::Entry::kAbsent || !may_act()) return false;
      if (!readable_at_once(descriptor_, std::max(at, need_.begin))) {
        residency_.distrust_old_entries(now_ms_);
        return false;
      }
      residency_.mark_cached(file, {at, at + kGranule}, now_ms_);
    }
    return true;
  }

  void read_small_file() {
    const bool allowed =
        status_ == nullptr || (prefetches(status_->mode) && !status_->filters_paths);
    if (allowed && need_.begin == 0 &&
        residency_.find(slot_.file.get(), 0, now_ms_) != ResidencyCache::Entry::kFresh) {
      const bool probed =
          (status_ == nullptr || status_->walks) && directory_prefetcher.wants_probe(now_ms_);
      const bool missed = probed && may_act() && !readable_at_once(descriptor_, 0);
      // One disk read replaces the kernel's several, for less than a call to Reception costs.
      if (need_.end < size_ && size_ > kOneKernelRead && may_act()) {
        advise(descriptor_, {0, size_});
        residency_.mark_cached(slot_.file.get(), {0, size_}, now_ms_);
      }
      if (missed) directory_prefetcher.record_miss(descriptor_, now_ms_);
    }
    allow_up_to(size_ + kGranule);  // The extra covers the read that finds the end.
  }

  void prefetch_own_window() {
    bool locked = false;
    run_unobserved(descriptor_, [&] { locked = holds_lock(descriptor_); });
    if (locked) return ignore(kIgnoredCalls);
    fetch_alone({round_down(need_.begin, kGranule), round_up(need_.end, settings.own_window)});
  }

  void fetch_alone(Range window) {
    window.end = std::min({window.end, size_, need_.end + kLargestWindow});
    window.begin = std::max(window.begin, round_down(need_.begin, kGranule));
    if (!guard_.try_acquire()) return;
    advise(descriptor_, window);
    accept(window);
  }

  void call_reception(std::uint64_t length) {
    const Reply reply =
        reception.request_read(descriptor_, {.offset = need_.begin, .length = length, .run = run_});
    now_ms_ = coarse_now_ms();
    if (reply.code == ReplyCode::kProceed) return accept(reply.granted);
    if (reply.code == ReplyCode::kFetchAlone) return fetch_alone(reply.granted);
    // The range is marked as cached, or a server that reopens the file would ask for each request.
    const Range skipped{round_down(need_.begin, kGranule), need_.end + kLargestNeed};
    if (reply.code == ReplyCode::kIgnored)
      residency_.mark_cached(slot_.file.get(), skipped, now_ms_);
    ignore(reply.code == ReplyCode::kIgnored ? kIgnoredCalls : kCallsWithoutReception);
  }

  void accept(Range granted) {
    granted.end = std::min(granted.end, need_.end + kLargestWindow);
    const std::uint64_t whole_end =
        granted.end >= size_ ? size_ : round_down(granted.end, kGranule);
    residency_.mark_cached(slot_.file.get(), {granted.begin, whole_end}, now_ms_);
    allow_up_to(std::min(granted.end, round_up(need_.end, kGranule)));
  }

  const int descriptor_;
  DescriptorSlot& slot_;
  ResidencyCache& residency_;
  SyscallGuard guard_;
  std::int64_t now_ms_ = coarse_now_ms();
  const StatusPage* status_ = nullptr;  ///< Stays null if the shim works alone.
  bool just_identified_ = false;
  bool checked_ = false;
  std::uint64_t size_ = 0;
  std::uint64_t run_ = 0;
  Range need_;
};

// Maps the cache at start-up, since a mapping survives fork, setuid, chroot and close_range.
bool map_residency_cache() {
  void* const memory = ::mmap(nullptr, sizeof(ResidencyCache), PROT_READ | PROT_WRITE,
                              MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  shared_residency = static_cast<ResidencyCache*>(memory);
  return memory != MAP_FAILED;
}

[[gnu::constructor]] void start() {
  const int saved_errno = errno;
  find_originals();
  // The constructor of another library may have added a filter already.
  if (SyscallGuard guard; guard.try_acquire(Phase::kStarting) && read_environment(settings) &&
                          accept_filters(settings.seccomp_filters) &&
                          (settings.own_window != 0 || reception.open(settings)) &&
                          map_residency_cache()) {
    start_working(remember_launch());
  }
  errno = saved_errno;
}

}  // namespace

void after_fstat(int descriptor, const struct stat& info) {
  // Before the constructor, the caller may be a library that is not ready for a clock call.
  if (!is_working() || slot_of(descriptor).owner.get() == owner_code(descriptor)) return;
  const std::int64_t now_ms = coarse_now_ms();
  if (is_of_interest(info, now_ms)) remember(descriptor, info, now_ms);
}

void after_opening_folder(int descriptor) {
  SyscallGuard guard;
  if (!guard.try_acquire()) return;
  const int saved_errno = errno;
  struct stat info {};
  if (raw_stat(descriptor, info)) directory_prefetcher.record_listing(info, coarse_now_ms());
  errno = saved_errno;
}

void before_read_slow(int descriptor, std::int64_t offset, std::uint64_t length) {
  if (!is_working() || descriptor < 0) return;
  const int saved_errno = errno;
  ReadPreparer(descriptor, *shared_residency).prepare(offset, length);
  errno = saved_errno;
}

}  // namespace libception::shim
