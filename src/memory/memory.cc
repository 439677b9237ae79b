#include "memory/memory.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>

#include "base/check.h"
#include "memory/host_memory.h"

namespace rocketnet {
namespace internal {
namespace {

struct Directory {
  std::map<const std::byte*, std::weak_ptr<Memory>> by_address;
};

Directory& directory() {
  static auto* const state = new Directory;  // Never destroyed: regions may be static objects.
  return *state;
}

bool set_node_policy(const Mapping& mapping, int policy, unsigned node) {
  std::array<std::uint64_t, 16> mask{};
  if (node < 64 * mask.size()) mask.at(node / 64) = std::uint64_t{1} << (node % 64);
  return ::syscall(SYS_mbind, mapping.data(), mapping.shape().bytes, policy, mask.data(),
                   64 * mask.size() + 1, MPOL_MF_MOVE) == 0;
}

Result<void> bind_to_node(const Mapping& mapping, unsigned node) {
  if (set_node_policy(mapping, MPOL_BIND, node)) return {};
  return fail(Errc::kInvalidArgument,
              fmt::format("cannot place memory on NUMA node {}; lscpu lists the nodes", node));
}

/// Most systems give shared memory transparent huge pages only when asked to collapse it (from
/// Linux 6.1), which needs a page in each. They spare random access its TLB misses, and make
/// pages cheaper to lend to a socket.
void ask_for_huge_pages(const Fd& file, const Mapping& mapping, std::size_t offset,
                        std::size_t end) {
  constexpr int kCollapse = 25;  // MADV_COLLAPSE, which older C libraries do not name.

  for (std::size_t at = round_up(offset, kHugePageBytes); at + kHugePageBytes <= end;
       at += kHugePageBytes) {
    if (::posix_fallocate(file.get(), static_cast<off_t>(at), 1) != 0) return;
    if (::madvise(mapping.data() + at, kHugePageBytes, kCollapse) != 0 && errno != EAGAIN) return;
  }
}

Result<void> allocate_pages(const Fd& file, std::size_t offset, std::size_t bytes) {
  int cause = EINTR;
  while (cause == EINTR) {
    cause = ::posix_fallocate(file.get(), static_cast<off_t>(offset), static_cast<off_t>(bytes));
  }
  if (cause == 0) return {};
  return fail(system_error("cannot reserve " + format_size(bytes), cause));
}

void advise(const Mapping& mapping, const RegionOptions& options) {
  const std::size_t bytes = mapping.shape().bytes;
  // Where the system allows it, transparent huge pages spare random access its TLB misses.
  if (bytes >= kHugePageBytes) ::madvise(mapping.data(), bytes, MADV_HUGEPAGE);
  if (!options.reserve) mapping.leave_out_of_core_dumps();
}

Result<Mapping> map_file(const Fd& file, std::size_t bytes, const RegionOptions& options) {
  auto mapping = Mapping::create(file, {.bytes = bytes, .mirrored = options.mirrored});
  if (!mapping) return mapping;
  if (options.numa_node) {
    if (auto bound = bind_to_node(*mapping, *options.numa_node); !bound) return fail(bound.error());
  }
  advise(*mapping, options);
  return mapping;
}

Result<void> reserve_all(const Fd& file, const Mapping& mapping, const RegionOptions& options) {
  const std::size_t bytes = mapping.shape().bytes;
  if (!options.huge_pages) ask_for_huge_pages(file, mapping, 0, bytes);
  return allocate_pages(file, 0, bytes).map([&] { mapping.populate(); });
}

Error shortage_of(std::size_t bytes) {
  return {Errc::kNoMemory, fmt::format("the host cannot spare another {}; free some of its memory, "
                                       "or raise the cgroup's limit",
                                       format_size(bytes))};
}

bool punch_hole(const Fd& file, std::size_t offset, std::size_t bytes) {
  return ::fallocate(file.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                     static_cast<off_t>(offset), static_cast<off_t>(bytes)) == 0;
}

struct PageRun {
  std::size_t offset = 0;
  std::size_t end = 0;
};

/// The first run of committed pages at or after `offset`. It is empty if there is none.
PageRun next_committed(const Fd& file, std::size_t offset, std::size_t bytes) {
  const off_t first = ::lseek(file.get(), static_cast<off_t>(offset), SEEK_DATA);
  if (first < 0) return {errno == ENXIO ? bytes : offset, bytes};
  const off_t end = ::lseek(file.get(), first, SEEK_HOLE);
  return {static_cast<std::size_t>(first), end > first ? static_cast<std::size_t>(end) : bytes};
}

}  // namespace

Memory::Memory(Fd file, Mapping mapping, RegionOptions options)
    : file_(std::move(file)),
      mapping_(std::make_shared<const Mapping>(std::move(mapping))),
      options_(std::move(options)) {}

Memory::~Memory() {
  // A child shares its parent's devices, which would drop the parent's registrations.
  if (fork_.in_child()) {
    for (auto& [device, state] : states_) never_destroy(std::move(state));
  }
  const std::lock_guard lock(process_mutex<Directory>());
  directory().by_address.erase(mapping_->data());
}

Result<std::shared_ptr<Memory>> Memory::create(std::size_t bytes, const RegionOptions& options) {
  if (bytes == 0) return fail(Errc::kInvalidArgument, "a region needs at least one byte");
  // A sparse region takes only address space, of which no process has this much.
  constexpr std::size_t kMaxSparseBytes = std::size_t{1} << 47;
  if (options.reserve || bytes > kMaxSparseBytes) {
    if (auto fits = check_fits_in_memory("a region", bytes); !fits) return fail(fits.error());
  }
  bytes = round_up(bytes, options.huge_pages ? kHugePageBytes : page_bytes());
  auto file = create_memory_file("rocket-region", bytes, options.huge_pages);
  auto mapping = file ? map_file(*file, bytes, options) : fail(file.error());
  if (mapping && options.reserve) {
    if (auto reserved = reserve_all(*file, *mapping, options); !reserved) {
      mapping = fail(reserved.error());
    }
  }
  if (!mapping && options.huge_pages) {
    return fail(Errc::kNoMemory,
                fmt::format("no {} of huge pages is free; raise vm.nr_hugepages ({})",
                            format_size(bytes), mapping.error().message()));
  }
  if (!mapping) return fail(mapping.error());
  if (auto sealed = finish_sealing(*file, options.read_only_to_peers); !sealed) {
    return fail(sealed.error());
  }

  auto memory = std::make_shared<Memory>(std::move(*file), std::move(*mapping), options);
  const std::lock_guard lock(process_mutex<Directory>());
  directory().by_address[memory->mapping_->data()] = memory;
  return memory;
}

Result<void> Memory::commit(std::size_t offset, std::size_t bytes) {
  // The kernel would not refuse: it would kill some process to find the pages.
  if (!draw_host_memory(bytes)) return fail(shortage_of(bytes));
  if (!options_.huge_pages) ask_for_huge_pages(file_, *mapping_, offset, offset + bytes);
  return allocate_pages(file_, offset, bytes).map([&] { mapping_->populate(offset, bytes); });
}

void Memory::release(std::size_t offset, std::size_t bytes) {
  const std::size_t page = options_.huge_pages ? kHugePageBytes : page_bytes();
  const std::size_t first = round_up(offset, page);
  const std::size_t end = (offset + bytes) / page * page;
  if (first >= end) return;
  // A card would go on using the pages that it has registered, unseen by the CPU.
  const std::lock_guard lock(mutex_);
  if (!states_.empty() || !punch_hole(file_, first, end - first)) {
    std::memset(mapping_->data() + first, 0, end - first);
  }
}

Result<void> Memory::renew() {
  const std::size_t bytes = mapping_->shape().bytes;
  // The pages of a sealed file, and those that a card has pinned, come free only afterwards.
  std::size_t extra = kHugePageBytes;
  struct stat old {};
  if ((options_.read_only_to_peers || !states_.empty()) && ::fstat(file_.get(), &old) == 0) {
    extra = static_cast<std::size_t>(old.st_blocks) * S_BLKSIZE;
  }
  if (!options_.huge_pages && !draw_host_memory(extra)) return fail(shortage_of(extra));
  auto file = create_memory_file("rocket-region", bytes, options_.huge_pages);
  const auto copy = file ? map_file(*file, bytes, options_) : fail(file.error());
  if (!copy) return fail(copy.error());

  for (PageRun run = next_committed(file_, 0, bytes); run.offset < bytes;) {
    const std::size_t end = std::min(run.end, round_up(run.offset + 1, kHugePageBytes));
    if (!options_.huge_pages) ask_for_huge_pages(*file, *copy, run.offset, end);
    std::memcpy(copy->data() + run.offset, mapping_->data() + run.offset, end - run.offset);
    punch_hole(file_, run.offset, end - run.offset);
    run = end < run.end ? PageRun{end, run.end} : next_committed(file_, end, bytes);
  }
  // There is no way back from here. The same calls have succeeded for this shape before.
  ROCKET_CHECK(mapping_->map(*file) && finish_sealing(*file, options_.read_only_to_peers));
  advise(*mapping_, options_);
  if (options_.reserve) mapping_->populate();
  file_ = std::move(*file);
  has_node_ = options_.numa_node.has_value();
  decltype(states_) stale;  // They hold the old pages, and are slow to destroy.
  const std::lock_guard lock(mutex_);
  stale.swap(states_);
  return {};
}

void Memory::forget_state_of(const void* owner) {
  decltype(states_)::node_type state;  // Outlives the lock, since it may be slow to destroy.
  const std::lock_guard lock(mutex_);
  state = states_.extract(owner);
}

void Memory::prefer_node(unsigned node) {
  if (!has_node_.exchange(true)) set_node_policy(*mapping_, MPOL_PREFERRED, node);
}

std::shared_ptr<Memory> Memory::holding(Bytes range) {
  std::shared_ptr<Memory> nearest;  // Outlives the lock, which its destructor would take.
  {
    const std::lock_guard lock(process_mutex<Directory>());
    const auto after = directory().by_address.upper_bound(range.data());
    if (after != directory().by_address.begin()) nearest = std::prev(after)->second.lock();
  }
  if (!nearest) return nullptr;
  const Bytes extent = nearest->mapping_->extent();
  return range.data() + range.size() <= extent.data() + extent.size() ? nearest : nullptr;
}

}  // namespace internal

Result<Region> Region::create(std::size_t bytes, const RegionOptions& options) {
  return internal::Memory::create(bytes, options).map([](std::shared_ptr<internal::Memory> memory) {
    Region region;
    region.bytes_ = {memory->mapping()->data(), memory->mapping()->shape().bytes};
    region.memory_ = std::move(memory);
    return region;
  });
}

bool Region::sparse() const { return memory_ != nullptr && !memory_->options().reserve; }

Result<void> Region::commit(std::size_t offset, std::size_t bytes) const {
  if (offset > size() || bytes > size() - offset) {
    return fail(Errc::kInvalidArgument, "the range to commit does not lie within the region");
  }
  if (!sparse() || bytes == 0) return {};
  return memory_->commit(offset, bytes);
}

void Region::release(std::size_t offset, std::size_t bytes) const {
  if (sparse() && offset < size()) memory_->release(offset, std::min(bytes, size() - offset));
}

Result<void> Region::renew() const {
  return memory_ ? memory_->renew() : fail(internal::empty_region_error());
}

}  // namespace rocketnet
