#pragma once

#include <array>
#include <functional>

#include "core/handles.h"
#include "nfsd/locks/lock.h"

namespace casement::nfsd::locks {

// Ranges that may overlap, each with an owner. It is a treap ordered by first byte, whose subtrees
// know how far they reach, so that every search takes logarithmic time.
class RangeTree : Pinned {
 public:
  // Its range and owner stay as they are while it is in a tree.
  class Node : Pinned {
   public:
    Range range;
    const Owner* owner = nullptr;  // compared by address

   private:
    friend class RangeTree;
    Node* left_ = nullptr;
    Node* right_ = nullptr;
    // In this subtree: the node that ends last, and the one that does among other owners' nodes.
    std::array<const Node*, 2> farthest_{};
    uint32_t priority_ = 0;
  };

  void insert(Node& node);
  void erase(Node& node);
  bool empty() const { return root_ == nullptr; }

  // Any node that overlaps the range and is not `except`'s, however many of those there are.
  const Node* find(Range range, const Owner* except) const;
  // `visit` must not change the tree.
  void for_each(Range range, const std::function<void(Node&)>& visit) const;

 private:
  static Node* refresh(Node* node);
  static Node* join(Node* low, Node* high);
  static std::pair<Node*, Node*> split(Node* tree, const Node& at);
  static Node* without(Node* tree, const Node& node);
  static void walk(Node* tree, Range range, const std::function<void(Node&)>& visit);

  Node* root_ = nullptr;
};

}  // namespace casement::nfsd::locks
