// The stable order of each row of a dense matrix: all of it, its start, or the places that a vector names.
//
// Elements become unsigned keys, which are sorted together with their positions, by radix, over only the bits
// in which they differ. A row too long for the cache is first split by its leading bits, and threads share
// the parts. Keys of 64 bits are sorted by their leading 32, and then each run of ties by the rest.
//
// When few positions are wanted, the row is dealt into twice as many groups. Half of the groups' minima are
// enough keys to fill the result, so only keys up to the median of the minima are sorted. When a few places
// are named, only the keys that share their leading digit with one of those are.
//
// The vectorized sorts of x86-simd-sort and Highway are not stable, and the former is only for x86.
#include <algorithm>
#include <bit>
#include <numeric>
#include <vector>

#include "cpu/arrays/sorting_loops.h"
#include "cpu/kernels.h"
#include "cpu/scratch.h"
#include "cpu/work_split.h"
#include "runtime/indices.h"

namespace mxgluon::cpu {
namespace {

constexpr Key<bool> kDescending{"descending"};
constexpr int kMostBits = 11;  // of a digit, so that its buckets' ends stay in the first-level cache
constexpr Entry kPosition = 0xffffffff;

struct Digit {
  Entry least;
  int shift, bits;

  size_t buckets() const { return size_t{1} << bits; }
  size_t of(Entry entry) const { return (entry - least) >> shift & (buckets() - 1); }
};

void count_digits(uint32_t* counts, const Entry* entries, int64_t count, const Digit digit) {
  std::fill_n(counts, digit.buckets(), 0);
  for (int64_t i = 0; i < count; ++i) ++counts[digit.of(entries[i])];
}

void deal(Entry* to, uint32_t* next, const Entry* entries, int64_t count, const Digit digit) {
  for (int64_t i = 0; i < count; ++i) to[next[digit.of(entries[i])]++] = entries[i];
}

Entry* sort_entries(Entry* entries, Entry* spare, int64_t count);

void sort_in_place(Entry* entries, Entry* spare, int64_t count) {
  if (sort_entries(entries, spare, count) == spare) std::copy_n(spare, count, entries);
}

// Deals the entries into `to` by their leading digit, and then sorts each bucket.
void sort_by_parts(Entry* to, Entry* entries, int64_t count, const Digit digit) {
  const int threads = num_threads();
  const size_t buckets = digit.buckets();
  std::vector<uint32_t> next(threads * buckets);
  const auto each_share = [&](auto body) {
    parallel_for(threads, threads, [&](int64_t share, int) {
      const int64_t begin = count * share / threads;
      body(&next[share * buckets], entries + begin, count * (share + 1) / threads - begin);
    });
  };
  each_share([&](uint32_t* counts, Entry* first, int64_t size) { count_digits(counts, first, size, digit); });
  uint32_t total = 0;
  for (size_t bucket = 0; bucket < buckets; ++bucket) {
    for (int share = 0; share < threads; ++share)
      total += std::exchange(next[share * buckets + bucket], total);
  }
  each_share([&](uint32_t* places, Entry* first, int64_t size) { deal(to, places, first, size, digit); });
  if (digit.shift == 32) return;
  const uint32_t* ends = &next[(threads - 1) * buckets];
  parallel_for(buckets, threads, [&](int64_t bucket, int) {
    const int64_t begin = bucket ? ends[bucket - 1] : 0;
    sort_in_place(to + begin, entries + begin, ends[bucket] - begin);
  });
}

// The entries come in the order of their positions. Gives whichever of the two arrays holds them sorted.
Entry* sort_entries(Entry* entries, Entry* spare, int64_t count) {
  if (count < 2) return entries;
  if (count <= 10 * machine().lanes) return sorting_loops().sort_few(spare, entries, count), spare;
  const KeyRange range = sorting_loops().range(entries, count);
  const Entry least = range.least & ~kPosition;
  const int bits = std::bit_width((range.greatest - least) >> 32);
  if (bits == 0) return entries;
  if (count * 4 * int64_t{sizeof(Entry)} > machine().second_cache) {
    const int leading = bits <= kMostBits ? bits : count >> 20 ? kMostBits : 8;
    sort_by_parts(spare, entries, count, {least, 32 + bits - leading, leading});
    return spare;
  }
  const int most = count >> kMostBits ? kMostBits : 8, passes = (bits + most - 1) / most;
  const int width = (bits + passes - 1) / passes;
  uint32_t next[1 << kMostBits];
  for (int pass = 0; pass < passes; ++pass, std::swap(entries, spare)) {
    const Digit digit{least, 32 + pass * width, width};
    count_digits(next, entries, count, digit);
    std::exclusive_scan(next, next + digit.buckets(), next, uint32_t{0});
    deal(spare, next, entries, count, digit);
  }
  return entries;
}

// Keeps the entries whose leading digit is that of one at a place of the order. Moves the places to match,
// and gives the number that are left.
int64_t keep_around(Entry* entries, int64_t count, std::span<int64_t> places) {
  if (count < 128 || 16 * std::ssize(places) > count) return count;
  const KeyRange range = sorting_loops().range(entries, count);
  const Entry least = range.least & ~kPosition;
  const int bits = std::bit_width((range.greatest - least) >> 32);
  const int leading = std::min(bits, count >> kMostBits ? kMostBits : 8);
  const Digit digit{least, 32 + bits - leading, leading};
  uint32_t ends[1 << kMostBits], dropped[1 << kMostBits];
  bool is_kept[1 << kMostBits] = {};
  count_digits(ends, entries, count, digit);
  std::partial_sum(ends, ends + digit.buckets(), ends);
  const auto bucket_of = [&](int64_t place) {
    return std::upper_bound(ends, ends + digit.buckets(), place) - ends;
  };
  for (int64_t place : places) is_kept[bucket_of(place)] = true;
  for (uint32_t i = 0, total = 0; i < digit.buckets(); ++i)
    dropped[i] = total += is_kept[i] ? 0 : ends[i] - (i ? ends[i - 1] : 0);
  for (int64_t& place : places) place -= dropped[bucket_of(place)];
  int64_t kept = 0;
  for (Entry entry : std::span(entries, count)) entries[kept] = entry, kept += is_kept[digit.of(entry)];
  return kept;
}

class Ranking final : public Kernel {
 public:
  explicit Ranking(const KernelSpec& spec)
      : dtype_(spec.inputs.at(0).dtype),
        descending_(spec[kDescending]),
        length_(spec.inputs[0].shape.at(1)),
        wanted_(spec.outputs.at(0).shape.at(1)),
        has_places_(spec.inputs.size() > 1),
        groups_(!has_places_ && length_ >= 64 && 6 * wanted_ <= length_ ? round_up(2 * wanted_, 16) : 0),
        rows_(spec.inputs[0].shape[0],
              spec.inputs[0].size() * (has_places_ ? 40 : 6) + spec.outputs[0].size() * 150),
        within_(length_, 4 * length_) {
    require_dense(spec, spec.inputs[0]);
    if (length_ > static_cast<int64_t>(kPosition))
      throw Error("cannot sort an axis of " + std::to_string(length_) + " elements: the limit is 2**32 - 1");
    implementation = (groups_ || has_places_ ? "selection " : "radix ") + std::string(instruction_set());
    keys_ = carving_.take<uint32_t>(length_ + kSortSlack);
    wide_ = carving_.take<uint64_t>(is_wide() ? length_ : 0);
    entries_ = carving_.take<Entry>(length_ + kSortSlack);
    spare_ = carving_.take<Entry>(length_ + kSortSlack);
    scratch_bytes = carving_.bytes * rows_.workers;
    if (rows_.chunks > 1) within_.chunks = 1;
  }

  void run(const KernelArgs& args) const override {
    if (wanted_ == 0) return;
    const std::span places(has_places_ ? args.input<int64_t>(1) : nullptr, has_places_ ? wanted_ : 0);
    check_indices(places, length_);
    rows_.run([&](int64_t begin, int64_t end, int worker) {
      for (int64_t row = begin; row < end; ++row) {
        std::ranges::copy(places, args.output<int64_t>(0) + row * wanted_);
        rank(args.output<int64_t>(0) + row * wanted_, args.input<char>(0) + row * length_ * size_of(dtype_),
             static_cast<char*>(args.scratch) + worker * carving_.bytes);
      }
    });
  }

 private:
  bool is_wide() const { return size_of(dtype_) == 8; }

  // `order` comes with the places, if there are any.
  void rank(int64_t* order, const char* row, void* scratch) const {
    uint32_t* keys = keys_.in(scratch);
    uint64_t* wide = wide_.in(scratch);
    Entry *entries = entries_.in(scratch), *spare = spare_.in(scratch);
    within_.run([&](int64_t begin, int64_t end, int) {
      loops_.keys[static_cast<size_t>(dtype_)](is_wide() ? static_cast<void*>(wide + begin) : keys + begin,
                                               row + begin * size_of(dtype_), end - begin, descending_);
    });
    const KeyRange range = is_wide() ? loops_.range(wide, length_) : KeyRange{};
    const int dropped = std::bit_width((range.greatest - range.least) >> 32);
    if (is_wide()) loops_.shorten(keys, wide, length_, range.least, dropped);

    uint32_t bound = ~uint32_t{};
    if (groups_) {
      loops_.minima(entries, keys, length_, groups_);
      bound = sort_entries(entries, spare, groups_)[wanted_ - 1] >> 32;
    }
    int64_t count = loops_.collect(entries, keys, length_, bound);
    if (has_places_) count = keep_around(entries, count, {order, order + wanted_});
    if (sort_entries(entries, spare, count) == spare) std::swap(entries, spare);

    for (int64_t begin = 0, end; dropped && begin < (has_places_ ? count : wanted_); begin = end) {
      for (end = begin + 1; end < count && entries[end] >> 32 == entries[begin] >> 32;) ++end;
      if (end - begin == 1) continue;
      for (Entry& entry : std::span(entries + begin, entries + end))
        entry = (wide[entry & kPosition] - range.least) << (64 - dropped) | (entry & kPosition);
      sort_in_place(entries + begin, spare, end - begin);
    }
    if (has_places_) {
      for (int64_t& place : std::span(order, wanted_)) place = entries[place] & kPosition;
    } else {
      for (int64_t i = 0, n = wanted_; i < n; ++i) order[i] = entries[i] & kPosition;
    }
  }

  const SortingLoops& loops_ = sorting_loops();
  DType dtype_;
  bool descending_;
  int64_t length_, wanted_;
  bool has_places_;
  int64_t groups_;
  WorkSplit rows_, within_;
  Carving carving_;
  Carving::Part<uint32_t> keys_;
  Carving::Part<uint64_t> wide_, entries_, spare_;
};

const Registration kRow{{.name = "ranking", .attributes = {kDescending}, .make = make_only<Ranking>}};

}  // namespace
}  // namespace mxgluon::cpu
