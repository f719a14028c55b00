#include "nfsd/locks/range_tree.h"

#include <random>

// NOLINTBEGIN(misc-no-recursion): the depth is logarithmic
namespace casement::nfsd::locks {
namespace {

using Node = RangeTree::Node;

bool sorts_before(const Node& one, const Node& other) {
  if (one.range.first != other.range.first) return one.range.first < other.range.first;
  return std::less()(&one, &other);
}

}  // namespace

Node* RangeTree::refresh(Node* node) {
  auto& [best, rival] = node->farthest_ = {node, nullptr};
  for (const Node* child : {node->left_, node->right_}) {
    if (child == nullptr) continue;
    for (const Node* candidate : child->farthest_) {
      if (candidate == nullptr) continue;
      if (candidate->range.last > best->range.last) std::swap(candidate, best);
      if (candidate->owner == best->owner) continue;
      if (rival == nullptr || rival->owner == best->owner ||
          candidate->range.last > rival->range.last) {
        rival = candidate;
      }
    }
  }
  return node;
}

Node* RangeTree::join(Node* low, Node* high) {
  if (low == nullptr) return high;
  if (high == nullptr) return low;
  if (low->priority_ > high->priority_) {
    low->right_ = join(low->right_, high);
    return refresh(low);
  }
  high->left_ = join(low, high->left_);
  return refresh(high);
}

std::pair<Node*, Node*> RangeTree::split(Node* tree, const Node& at) {
  if (tree == nullptr) return {};
  if (sorts_before(*tree, at)) {
    const auto [low, high] = split(tree->right_, at);
    tree->right_ = low;
    return {refresh(tree), high};
  }
  const auto [low, high] = split(tree->left_, at);
  tree->left_ = high;
  return {low, refresh(tree)};
}

Node* RangeTree::without(Node* tree, const Node& node) {
  if (tree == &node) return join(tree->left_, tree->right_);
  Node*& side = sorts_before(node, *tree) ? tree->left_ : tree->right_;
  side = without(side, node);
  return refresh(tree);
}

void RangeTree::insert(Node& node) {
  thread_local std::minstd_rand priorities(std::random_device{}());
  node.priority_ = static_cast<uint32_t>(priorities());
  node.left_ = node.right_ = nullptr;
  const auto [low, high] = split(root_, node);
  root_ = join(join(low, refresh(&node)), high);
}

void RangeTree::erase(Node& node) { root_ = without(root_, node); }

const Node* RangeTree::find(Range range, const Owner* except) const {
  const auto reaches = [&](const Node* node) {
    return node != nullptr && node->owner != except && node->range.last >= range.first;
  };
  for (const Node* node = root_; node != nullptr;) {
    if (node->range.first > range.last) {
      node = node->left_;
      continue;
    }
    // This node and all to its left start early enough.
    if (node->left_ != nullptr) {
      for (const Node* candidate : node->left_->farthest_) {
        if (reaches(candidate)) return candidate;
      }
    }
    if (reaches(node)) return node;
    node = node->right_;
  }
  return nullptr;
}

void RangeTree::walk(Node* tree, Range range, const std::function<void(Node&)>& visit) {
  if (tree == nullptr || tree->farthest_[0]->range.last < range.first) return;
  walk(tree->left_, range, visit);
  if (tree->range.first > range.last) return;
  if (tree->range.last >= range.first) visit(*tree);
  walk(tree->right_, range, visit);
}

void RangeTree::for_each(Range range, const std::function<void(Node&)>& visit) const {
  walk(root_, range, visit);
}

}  // namespace casement::nfsd::locks
// NOLINTEND(misc-no-recursion)
