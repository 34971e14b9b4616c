// Reductions over any axes of a strided array.
#pragma once

#include <array>
#include <optional>

#include "../cpu/axes.h"
#include "../cpu/threads.h"
#include "../cpu/workspace.h"
#include "operators.h"
#include "pairwise.h"

namespace lg::reduction {

// The reductions that are built once per dtype.
enum class Common { Sum, Max, Min };

// What a result starts from: the first term, a given value, or what the target held.
template <class T> struct Start {
  std::optional<T> value, if_empty;
  bool accumulate = false;
};

// Terms are converted from In to T, combined by Op in any order, and converted to Out.
template <class Op, class T, class In, class Out> class Reducer {
 public:
  Reducer(AxisList kept, AxisList folded, Start<T> start) : kept_(kept), folded_(folded), start_(start) {}

  void run(const ErrorContext& context, const In* in, Out* out) {
    if (kept_.count() == 0) return;
    if (folded_.count() == 0) return fill_empty(context, out);
    const double work = double(kept_.count()) * folded_.count();
    // Vectors run along whichever innermost axis is closer to contiguous, unless it is short.
    const Axis along = folded_.innermost(), beside = kept_.innermost();
    if (kept_.rank() && (along.extent < 16 || std::abs(beside.from) < std::abs(along.from)))
      across_ = kept_.take_innermost();

    const Index strips = pieces_of(across_.extent, strip), tasks = kept_.count() * strips;
    // With few results, threads share the terms. The split ignores the thread count, and so does the rounding.
    const Index outermost = folded_[folded_.rank() ? 0 : -1].extent;
    const Index splits = tasks < 16 && work > work_worth_sharing ? std::min<Index>(outermost, 16) : 1;
    const Workspace<T> partial(splits > 1 ? tasks * splits * strip : 0);

    share(context, tasks * splits, work, [&](Index first, Index last) {
      by_piece(first, last, tasks, [&](Index split, Index begin, Index end) {
        const Index low = outermost * split / splits, high = outermost * (split + 1) / splits;
        each_strip(begin, end, [&](Index task, Index source, Index target, Index width) {
          T sums[strip];
          fold(in + source, 0, low, high, width, splits > 1 ? &partial[(task * splits + split) * strip] : sums);
          if (splits == 1) finish(sums, out + target, width);
        });
      });
    });
    if (splits == 1) return;
    each_strip(0, tasks, [&](Index task, Index, Index target, Index width) {
      T sums[strip];
      contiguous_rows(&partial[task * splits * strip], strip, 0, splits, width, sums);
      finish(sums, out + target, width);
    });
  }

 private:
  static constexpr Index strip = pairwise::strip<T>;

  template <class F> LG_INLINE void each_strip(Index first, Index last, F visit) const {
    by_piece(first, last, kept_.count(), [&](Index number, Index begin, Index end) LG_INLINE_LAMBDA {
      const Index j = number * strip, width = std::min(strip, across_.extent - j);
      Index task = number * kept_.count() + begin;
      kept_.walk(begin, end, [&](Index source, Index target) LG_INLINE_LAMBDA {
        visit(task++, source + j * across_.from, target + j * across_.to, width);
      });
    });
  }

  template <class S>
  static void contiguous_rows(const S* in, Index down, Index begin, Index end, Index width, T* sums) {
    pairwise::rows(Op{}, [=](Index i, Index j) { return convert<T>(in[i * down + j]); }, begin, end, width, sums);
  }

  // Combines [begin, end) of folded axis `depth`, and all of the axes inside it.
  void fold(const In* in, int depth, Index begin, Index end, Index width, T* sums) const {
    if (depth + 1 >= folded_.rank()) return fold_innermost(in, begin, end, width, sums);
    const auto inner = [&](Index i, Index, T* out) {
      fold(in + i * folded_[depth].from, depth + 1, 0, folded_[depth + 1].extent, width, out);
    };
    pairwise::tree(Op{}, inner, 1, begin, end, width, sums);
  }

  void fold_innermost(const In* in, Index begin, Index end, Index width, T* sums) const {
    const Index down = folded_.innermost().from, across = across_.from;
    if (width == 1 && down == 1) {
      *sums = pairwise::line<T>(Op{}, [=](Index i) { return convert<T>(in[i]); }, begin, end);
    } else if (width == 1) {
      *sums = pairwise::line<T>(Op{}, [=](Index i) { return convert<T>(in[i * down]); }, begin, end);
    } else if (across != 1) {
      pairwise::rows(
          Op{}, [=](Index i, Index j) { return convert<T>(in[i * down + j * across]); }, begin, end, width, sums);
    } else if (constexpr Index group = 16; down == width && width * group <= strip && end - begin >= 4 * group) {
      // Narrow rows that follow each other are read as wide ones.
      T wide[strip + strip / group];
      const Index groups = (end - begin) / group, rest = begin + groups * group;
      contiguous_rows(in + begin * down, down * group, 0, groups, width * group, wide);
      if (rest < end) contiguous_rows(in, down, rest, end, width, wide + width * group);
      contiguous_rows(wide, width, 0, group + (rest < end), width, sums);
    } else {
      contiguous_rows(in, down, begin, end, width, sums);
    }
  }

  LG_INLINE void finish(const T* sums, Out* out, Index width) const {
    const Start<T> start = start_;
    for (Index j = 0; j < width; ++j) {
      Out& result = out[j * across_.to];
      result = convert<Out>(start.accumulate ? Op{}(convert<T>(result), sums[j])
                            : start.value    ? Op{}(*start.value, sums[j])
                                             : sums[j]);
    }
  }

  void fill_empty(const ErrorContext& context, Out* out) const {
    const auto value = start_.value ? start_.value : start_.if_empty;
    if (start_.accumulate || !context.require(value.has_value(), "an empty reduction needs an identity")) return;
    kept_.walk(0, kept_.count(), [&](Index, Index target) { out[target] = convert<Out>(*value); });
  }

  Axes kept_, folded_;
  Axis across_;
  Start<T> start_;
};

template <class Op, class T, class In, class Out>
void reduce(const ErrorContext& context, const In* in, Out* out, AxisList kept, AxisList folded, Start<T> start) {
  Reducer<Op, T, In, Out>(kept, folded, start).run(context, in, out);
}

// Takes the terms of W results, which lie `across` apart, one by one in index order.
template <class T, size_t W, class In, class F>
void fold_in_order(F op, const In* in, const Axis* axis, const Axis* end, Index across, std::array<T, W>& totals,
                   bool& has_begun) {
  if (end - axis == 2 && axis[0].from == axis[1].from * axis[1].extent) {
    const Axis merged{axis[0].extent * axis[1].extent, axis[1].from};
    return fold_in_order(op, in, &merged, &merged + 1, across, totals, has_begun);
  }
  if (end - axis > 1) {
    for (Index i = 0; i < axis->extent; ++i)
      fold_in_order(op, in + i * axis->from, axis + 1, end, across, totals, has_begun);
    return;
  }
  const Axis along = axis == end ? Axis{} : *axis;
  auto own = totals;  // a copy stays in registers
  Index i = 0;
  if (!has_begun && along.extent) {
    for (size_t j = 0; j < W; ++j) own[j] = convert<T>(in[Index(j) * across]);
    has_begun = true, i = 1;
  }
  for (; i < along.extent; ++i)
    for (size_t j = 0; j < W; ++j) own[j] = T(op(own[j], convert<T>(in[i * along.from + Index(j) * across])));
  totals = own;
}

// A reduction whose order matters. Several results are worked on together, so that none waits for its last step.
template <class T, class In, class Out, class F>
void reduce_in_order(const ErrorContext& context, const In* in, Out* out, AxisList kept, AxisList folded,
                     Start<T> start, F op) {
  constexpr Index group = 8;
  Axes rows(kept);
  const Index terms = Axes(folded).count(), results = rows.count();
  const auto first = start.value ? start.value : start.if_empty;
  const bool has_start = first || start.accumulate;
  if (!results || !context.require(terms || has_start, "an empty reduction needs an identity")) return;
  const Axis across = rows.take_innermost();
  const auto fold = [&](auto totals, Index source, Index target, Index left) {
    const auto result = [&](Index j) -> Out& { return out[target + (left + j) * across.to]; };
    for (size_t j = 0; j < totals.size(); ++j)
      totals[j] = start.accumulate ? convert<T>(result(j)) : first.value_or(T{});
    bool has_begun = has_start;
    fold_in_order(op, in + source + left * across.from, folded.begin(), folded.end(), across.from, totals, has_begun);
    for (size_t j = 0; j < totals.size(); ++j) result(j) = convert<Out>(totals[j]);
  };
  const Index groups = pieces_of(across.extent, group);
  share(context, rows.count() * groups, 2.0 * results * terms, [&](Index first_task, Index last_task) {
    by_piece(first_task, last_task, groups, [&](Index row, Index begin, Index end) {
      rows.walk(row, row + 1, [&](Index source, Index target) {
        const Index right = std::min(end * group, across.extent);
        Index left = begin * group;
        for (; left + group <= right; left += group) fold(std::array<T, group>{}, source, target, left);
        for (; left < right; ++left) fold(std::array<T, 1>{}, source, target, left);
      });
    });
  });
}

}  // namespace lg::reduction
