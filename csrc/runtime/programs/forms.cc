#include "runtime/programs/forms.h"

#include <bit>
#include <unordered_map>

namespace mxgluon {
namespace {

// By their own texts. Never destroyed, since programs may outlive static objects.
auto& derivations() {
  static auto& known = *new std::unordered_map<std::string_view, std::weak_ptr<Derivation>>();
  return known;
}

}  // namespace

void Wording::add(double number) { add(std::bit_cast<int64_t>(number)); }

void Wording::add(const std::string& name) {
  add(static_cast<int64_t>(name.size()));
  text += name;
}

void Wording::add(const Attributes& attrs) {
  add(static_cast<int64_t>(attrs.size()));
  for (const auto& [name, value] : attrs) {
    add(name);
    add(static_cast<int64_t>(value.index()));
    std::visit([this](const auto& held) { add(held); }, value);
  }
}

void Wording::add(const DerivationPtr& part) {
  add(static_cast<int64_t>(part ? part->id : 0));
  if (part) parts.push_back(part);
}

DerivationPtr Derivation::of(Wording wording) {
  if (const auto found = derivations().find(wording.text); found != derivations().end())
    return found->second.lock();
  auto made = std::make_shared<Derivation>(std::move(wording));
  derivations().emplace(made->wording_.text, made);
  return made;
}

Derivation::~Derivation() { derivations().erase(wording_.text); }

std::shared_ptr<Form> Form::of(const DerivationPtr& derivation, Device& device, int64_t bytes) {
  std::shared_ptr<Form> form = derivation->form.lock();
  if (!form) derivation->form = form = std::make_shared<Form>(derivation, device, bytes);
  return form;
}

Form::Form(DerivationPtr derivation, Device& device, int64_t bytes)
    : derivation_(std::move(derivation)),
      memory_(std::make_shared<Storage>(device, bytes, Pool::Fit::exact)) {}

std::byte* Form::rewrite() {
  if (memory_.use_count() > 1 && memory_->device.is_host())
    memory_ = std::make_shared<Storage>(memory_->device, memory_->bytes(), Pool::Fit::exact);
  stamp = 0;
  Storage::new_stamp();  // so that other plans look again, should the writing fail
  return memory_->data();
}

}  // namespace mxgluon
