#include "nfsd/v4/pseudo.h"

#include <algorithm>
#include <boost/endian/conversion.hpp>

namespace casement::nfsd::v4 {
namespace {

// The store's handles begin with their version, which counts up from 1.
constexpr std::byte kPseudoMark{0x81};
constexpr size_t kPseudoHandleBytes = 1 + sizeof(uint64_t);

store::Handle pseudo_handle(uint64_t id) {
  store::Handle handle{.data = {kPseudoMark}, .size = kPseudoHandleBytes};
  boost::endian::store_big_u64(reinterpret_cast<unsigned char*>(&handle.data[1]), id);
  return handle;
}

uint64_t pseudo_id(const store::Handle& handle) {
  return boost::endian::load_big_u64(reinterpret_cast<const unsigned char*>(&handle.data[1]));
}

// How many names lead to the pseudo directory, if it is on the way to the export.
std::optional<size_t> depth_on_way(const store::Handle& directory, const Exported& exported) {
  const auto above = std::span(exported.path_ids).first(exported.names.size());
  const auto found = std::ranges::find(above, pseudo_id(directory));
  if (found == above.end()) return std::nullopt;
  return found - above.begin();
}

PseudoTree::Entry entry_on_way(Admission admission, size_t depth) {
  const Exported& exported = *admission.exported;
  const uint64_t id = exported.path_ids[depth + 1];
  if (depth + 1 < exported.names.size()) return {exported.names[depth], id, pseudo_handle(id)};
  return {exported.names[depth], id, exported.tree.root(), admission};
}

}  // namespace

store::Handle PseudoTree::root() { return pseudo_handle(Exported::kRootId); }

bool PseudoTree::is_its_kind(const store::Handle& handle) {
  return handle.size == kPseudoHandleBytes && handle.data[0] == kPseudoMark;
}

Result<> PseudoTree::check(const store::Handle& directory) const {
  if (directory == root() || !list(directory).empty()) return {};
  return fail(ESTALE);
}

store::Attributes PseudoTree::attributes(const store::Handle& directory) const {
  const uint64_t changed = exports_.changed();
  const store::Time time{static_cast<int64_t>(changed / std::micro::den),
                         static_cast<uint32_t>(changed % std::micro::den * 1000)};
  // One link tells tools that the number of subdirectories is not known.
  return {.type = store::FileType::kDirectory,
          .mode = 0555,
          .links = 1,
          .file_id = pseudo_id(directory),
          .accessed = time,
          .modified = time,
          .changed = time,
          .change = changed};
}

std::vector<PseudoTree::Entry> PseudoTree::list(const store::Handle& directory) const {
  std::vector<Entry> entries;
  for (const auto& exported : exports_.all()) {
    const auto depth = depth_on_way(directory, *exported);
    if (!depth) continue;
    if (const auto admission = exported->admit(peer_))
      entries.push_back(entry_on_way(admission, *depth));
  }
  std::ranges::sort(entries, {}, &Entry::id);
  entries.erase(std::ranges::unique(entries, {}, &Entry::id).begin(), entries.end());
  return entries;
}

Result<PseudoTree::Entry> PseudoTree::find(const store::Handle& directory,
                                           std::string_view name) const {
  const Exported* hidden = nullptr;
  for (const auto& exported : exports_.all()) {
    const auto depth = depth_on_way(directory, *exported);
    if (!depth || exported->names[*depth] != name) continue;
    if (const auto admission = exported->admit(peer_)) return entry_on_way(admission, *depth);
    hidden = exported.get();
  }
  // The client learns nothing, so the operator must.
  if (hidden != nullptr) hidden->admit_or_complain(peer_);
  return fail(ENOENT);
}

Result<store::Handle> PseudoTree::parent_of(const store::Handle& directory,
                                            const Exported* exported) const {
  if (exported != nullptr) {
    if (exported->names.empty()) return fail(ENOENT);
    return pseudo_handle(exported->path_ids[exported->names.size() - 1]);
  }
  for (const auto& below : exports_.all()) {
    const size_t depth = depth_on_way(directory, *below).value_or(0);
    if (depth > 0) return pseudo_handle(below->path_ids[depth - 1]);
  }
  return fail(ENOENT);
}

}  // namespace casement::nfsd::v4
