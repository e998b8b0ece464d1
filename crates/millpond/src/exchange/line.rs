//! A doubly linked list in a slab. Its members can step out in constant time and keep their
//! place's number until they have read their answer.

use std::iter::successors;

use slab::Slab;

pub(super) struct Line<V> {
    nodes: Slab<Node<V>>,
    first: Option<u32>,
    last: Option<u32>,
    len: usize,
}

struct Node<V> {
    value: V,
    before: Option<u32>,
    after: Option<u32>,
}

impl<V> Line<V> {
    pub fn new() -> Self {
        Self { nodes: Slab::new(), first: None, last: None, len: 0 }
    }

    /// How many are linked.
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn first(&self) -> Option<usize> {
        self.first.map(|place| place as usize)
    }

    pub fn last(&self) -> Option<usize> {
        self.last.map(|place| place as usize)
    }

    pub fn get(&self, place: usize) -> &V {
        &self.nodes[place].value
    }

    pub fn get_mut(&mut self, place: usize) -> &mut V {
        &mut self.nodes[place].value
    }

    pub fn forwards(&self) -> impl Iterator<Item = usize> {
        successors(self.first, |&place| self.nodes[place as usize].after).map(|p| p as usize)
    }

    pub fn backwards(&self) -> impl Iterator<Item = usize> {
        successors(self.last, |&place| self.nodes[place as usize].before).map(|p| p as usize)
    }

    /// Links `value` behind `before`, or at the front.
    pub fn insert_after(&mut self, before: Option<usize>, value: V) -> usize {
        let before = before.map(|place| place as u32);
        let after = *self.link_after(before);
        let place = self.nodes.insert(Node { value, before, after });
        *self.link_after(before) = Some(place as u32);
        *self.link_before(after) = Some(place as u32);
        self.len += 1;
        place
    }

    pub fn unlink(&mut self, place: usize) {
        let Node { before, after, .. } = self.nodes[place];
        *self.link_after(before) = after;
        *self.link_before(after) = before;
        self.len -= 1;
    }

    /// Frees a place that is no longer linked.
    pub fn remove(&mut self, place: usize) -> V {
        self.nodes.remove(place).value
    }

    pub fn trim(&mut self) {
        if self.nodes.is_empty() && self.nodes.capacity() > 1024 {
            self.nodes = Slab::new();
        }
    }

    fn link_after(&mut self, place: Option<u32>) -> &mut Option<u32> {
        place.map_or(&mut self.first, |place| &mut self.nodes[place as usize].after)
    }

    fn link_before(&mut self, place: Option<u32>) -> &mut Option<u32> {
        place.map_or(&mut self.last, |place| &mut self.nodes[place as usize].before)
    }
}
