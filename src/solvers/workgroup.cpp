#include "solvers/workgroup.hpp"

#include "file/kernels.hpp"

namespace treadle::solvers {

int block_for(int64_t rows) { return next_power_of_two((1 << 17) / rows, kBlock); }

Value by_columns(Value a) { return graph::own_copy(ops::swap_last_axes(a)); }

Value zeros_for(Value a, int64_t count, DType dtype) {
  return graph::own_copy(for_batch_of(graph::full(*a->graph, {1, count}, Scalar::of_int(dtype, 0)), a));
}

Terms better(const Terms& x, const Terms& y) {
  const Term wins = (x[0] < y[0]) | ((x[0] == y[0]) & (y[1] < x[1]));
  return {select(wins, y[0], x[0]), select(wins, y[1], x[1])};
}

void swap_rows(const Workgroup::Matrix& a, Term column, Term i, Term j) {
  const Term old = a(column, i);
  a.set(column, i, a(column, j));
  a.set(column, j, old);
}

Term Workgroup::Matrix::operator()(Term line, Term along) const {
  return start.builder->load(buffer, dtype, 1, start + line * width + along)[0];
}

void Workgroup::Matrix::set(Term line, Term along, Term value) const {
  start.builder->store(buffer, dtype, start + line * width + along, {value});
}

Workgroup::Workgroup(const std::string& name, int threads, int64_t groups)
    : CustomBuilder(name, {threads, 1, 1}), items_(groups * threads) {
  // Scalar arguments would be compiled in.
  const int range = buffer("range", DType::U32);
  first = load(range, DType::U32, 1, u32(0))[0];
  end = load(range, DType::U32, 1, u32(1))[0];
}

Workgroup::Matrix Workgroup::matrix(Value& x) {
  matrices_.push_back(&x);
  const int64_t width = ops::fixed(x->shape.back());
  return {buffer(format("matrix{}", matrices_.size()), x->dtype), x->dtype,
          place(Place::Group, 1) * (ops::fixed(x->shape[x->rank() - 2]) * width), width};
}

void Workgroup::each(Term from, Term to, int step, const std::function<void(Term)>& body) {
  loop(select(from < to, (to - from + (step - 1)) / step, 0), [&](Term turn) { body(from + turn * step); });
}

Workgroup::Places Workgroup::along(Term from, Term to, int step, int64_t length) {
  return {from, to, step, next_power_of_two(length / step / 4, 8)};
}

void Workgroup::visit(const Places& places, const std::function<Terms(Term)>& read,
                      const std::function<void(Term, Term, const Terms&)>& use) {
  each(places.from, places.to, places.step * places.together, [&](Term start) {
    const auto place = [&](int i) { return start + i * places.step; };
    const auto exists = [&](int i) { return i == 0 ? boolean(true) : place(i) < places.to; };
    std::vector<Terms> all;
    for (int i = 0; i < places.together; ++i) all.push_back(read(select(exists(i), place(i), start)));
    for (int i = 0; i < places.together; ++i) use(place(i), exists(i), all[i]);
  });
}

Terms Workgroup::dot(const Places& places, const Terms& zeros, const std::function<Terms(Term)>& factors) {
  const auto sums = kernel::variables(zeros);
  visit(places, factors, [&](Term, Term exists, const Terms& x) {
    for (std::size_t i = 0; i < sums.size(); ++i)
      sums[i].set(select(exists, fma(x[2 * i], x[2 * i + 1], sums[i].get()), sums[i].get()));
  });
  return get(sums);
}

void Workgroup::change(const Places& places, const std::function<Terms(Term)>& read,
                       const std::function<void(Term, const Terms&)>& write) {
  visit(places, read,
        [&](Term place, Term exists, const Terms& x) { when(exists, [&] { write(place, x); }); });
}

Terms Workgroup::sum(Terms shares, int count) {
  return collective.combine(std::move(shares), 1, count, kernel::added);
}

std::pair<Term, Term> Workgroup::greatest_of(Term from, Term to, DType dtype,
                                             const std::function<Term(Term)>& size) {
  const auto own = kernel::variables({constant(Scalar::of_int(dtype, -1)), from});
  each(from + place(Place::Thread), to, kernel().threads,
       [&](Term i) { set(own, better(get(own), {size(i), i})); });
  const Terms best = collective.combine(get(own), 1, kernel().threads, better);
  return {best[0], best[1]};
}

void Workgroup::launch(int64_t from, int64_t to) {
  if (!source_) {
    const kernel::Definition definition = define();
    source_ = {definition, file::encode_kernel(definition)};
  }
  const Value model = *matrices_.at(0);
  const std::array range{static_cast<std::uint32_t>(from), static_cast<std::uint32_t>(to)};
  Values buffers{
      graph::constant(*model->graph, DType::U32, {2}, Bytes::copy_of(std::as_bytes(std::span(range))))};
  for (const Value* x : matrices_) buffers.push_back(*x);
  const Shape grid = custom::geometry(source_->definition, {items_, product(batch_of(model))}, {});
  const Values results = custom::launch(*source_, buffers, grid, false, true);
  auto result = results.begin();
  for (std::size_t i = 0; i < matrices_.size(); ++i) {
    if (source_->definition.arguments[i + 1].written) *matrices_[i] = *result++;
  }
}

}  // namespace treadle::solvers
