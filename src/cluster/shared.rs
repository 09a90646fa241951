//! Collections whose clones share their contents until one of them writes.
//!
//! The planner works on a clone of the cluster, and takes it under the lock that every scheduling
//! request waits for. With these, that clone copies some thousand pointers, and a later write
//! copies one page or shard.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap};
use slotmap::{Key, KeyData};

/// Small pages keep a write's copy small, and chapters of them keep a clone quick.
const PAGE_SLOTS: usize = 8;
const CHAPTER_PAGES: usize = 64;
const SHARDS: usize = 128;

/// A `slotmap::SlotMap` in pages: the key of a removed value never finds another.
#[derive(Clone, Debug)]
pub struct Slab<K, V> {
    chapters: Vec<Arc<Chapter<K, V>>>,
    /// The next key of each slot that has been vacated.
    vacant: Vec<K>,
    len: usize,
}

type Chapter<K, V> = [Option<Arc<Page<K, V>>>; CHAPTER_PAGES];
type Page<K, V> = [Option<(K, V)>; PAGE_SLOTS];

/// A key holds its slot in the low half, and an odd version in the high half.
const FIRST_VERSION: u64 = 1 << 32;
const NEXT_VERSION: u64 = 2 << 32;

/// The chapter, the page in it, and the slot in that.
fn address(key: impl Key) -> [usize; 3] {
    // Slots count from 1, as `SecondaryMap` expects.
    let index = (key.data().as_ffi() as u32).wrapping_sub(1) as usize;
    let page = index / PAGE_SLOTS;
    [
        page / CHAPTER_PAGES,
        page % CHAPTER_PAGES,
        index % PAGE_SLOTS,
    ]
}

impl<K, V> Default for Slab<K, V> {
    fn default() -> Self {
        Self {
            chapters: Vec::new(),
            vacant: Vec::new(),
            len: 0,
        }
    }
}

impl<K: Key, V: Clone> Slab<K, V> {
    pub fn insert(&mut self, value: V) -> K {
        self.len += 1;
        let unused = || KeyData::from_ffi(FIRST_VERSION | self.len as u64).into();
        let key = self.vacant.pop().unwrap_or_else(unused);
        *self.own_slot(key) = Some((key, value));
        key
    }

    pub fn remove(&mut self, key: K) -> Option<V> {
        let (_, value) = self.slot_mut(key)?.take()?;
        let next = key.data().as_ffi().wrapping_add(NEXT_VERSION);
        self.vacant.push(KeyData::from_ffi(next).into());
        self.len -= 1;
        Some(value)
    }

    pub fn get(&self, key: K) -> Option<&V> {
        let [chapter, page, slot] = address(key);
        let (current, value) = self.chapters.get(chapter)?[page].as_ref()?[slot].as_ref()?;
        (*current == key).then_some(value)
    }

    pub fn get_mut(&mut self, key: K) -> Option<&mut V> {
        self.slot_mut(key)?.as_mut().map(|(_, value)| value)
    }

    pub fn contains_key(&self, key: K) -> bool {
        self.get(key).is_some()
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// In the order of the slots.
    pub fn iter(&self) -> impl Iterator<Item = (K, &V)> {
        let pages = self.chapters.iter().flat_map(|chapter| chapter.iter());
        let slots = pages.flatten().flat_map(|page| page.iter());
        slots.flatten().map(|(key, value)| (*key, value))
    }

    pub fn keys(&self) -> impl Iterator<Item = K> {
        self.iter().map(|(key, _)| key)
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.iter().map(|(_, value)| value)
    }

    fn slot_mut(&mut self, key: K) -> Option<&mut Option<(K, V)>> {
        self.contains_key(key).then(|| self.own_slot(key))
    }

    /// Adds its chapter and page if they are missing, and copies them if they are shared.
    fn own_slot(&mut self, key: K) -> &mut Option<(K, V)> {
        let [chapter, page, slot] = address(key);
        if chapter == self.chapters.len() {
            self.chapters
                .push(Arc::new([const { None }; CHAPTER_PAGES]));
        }
        let page = &mut Arc::make_mut(&mut self.chapters[chapter])[page];
        &mut Arc::make_mut(page.get_or_insert_default())[slot]
    }
}

impl<K: Key, V: Clone> Index<K> for Slab<K, V> {
    type Output = V;

    fn index(&self, key: K) -> &V {
        self.get(key).expect("the key of a removed value")
    }
}

impl<K: Key, V: Clone> IndexMut<K> for Slab<K, V> {
    fn index_mut(&mut self, key: K) -> &mut V {
        self.get_mut(key).expect("the key of a removed value")
    }
}

/// A hash map in shards.
#[derive(Clone, Debug)]
pub struct Map<K, V>(Box<[Arc<FxHashMap<K, V>>; SHARDS]>);

impl<K, V> Default for Map<K, V> {
    fn default() -> Self {
        let empty = Arc::default();
        Self(Box::new(std::array::from_fn(|_| Arc::clone(&empty))))
    }
}

/// The shard is chosen by middle bits of the hash, since a shard's own table uses the lowest and the highest.
fn shard(key: &(impl Hash + ?Sized)) -> usize {
    (FxBuildHasher.hash_one(key) >> 20) as usize % SHARDS
}

impl<K: Clone + Eq + Hash, V: Clone> Map<K, V> {
    pub fn get<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.0[shard(key)].get(key)
    }

    pub fn get_mut<Q: Eq + Hash + ?Sized>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        self.shard_holding(key)?.get_mut(key)
    }

    pub fn remove<Q: Eq + Hash + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        self.shard_holding(key)?.remove(key)
    }

    pub fn contains_key(&self, key: &K) -> bool {
        self.get(key).is_some()
    }

    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        self.shard_to_add_to(&key).insert(key, value)
    }

    pub fn entry(&mut self, key: K) -> std::collections::hash_map::Entry<'_, K, V> {
        self.shard_to_add_to(&key).entry(key)
    }

    /// Inserts the value, or removes the key if there is none.
    pub fn set(&mut self, key: K, value: Option<V>) {
        match value {
            Some(value) => self.insert(key, value),
            None => self.remove(&key),
        };
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.0.iter().flat_map(|shard| shard.iter())
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.0.iter().flat_map(|shard| shard.values())
    }

    fn shard_to_add_to(&mut self, key: &K) -> &mut FxHashMap<K, V> {
        let shard = Arc::make_mut(&mut self.0[shard(key)]);
        // Keys that come and go make a table double, even though it holds no more of them.
        shard.shrink_to(shard.len() + shard.len() / 4 + 1);
        shard
    }

    /// A shard that lacks the key is not copied.
    fn shard_holding<Q: Eq + Hash + ?Sized>(&mut self, key: &Q) -> Option<&mut FxHashMap<K, V>>
    where
        K: Borrow<Q>,
    {
        let shard = &mut self.0[shard(key)];
        shard.contains_key(key).then(|| Arc::make_mut(shard))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use slotmap::{DefaultKey, SlotMap};

    use super::*;

    #[test]
    fn a_write_beside_a_clone_copies_one_page_of_many_chapters() {
        let (mut slab, token) = (Slab::<DefaultKey, _>::default(), Arc::new(()));
        let count = 3 * CHAPTER_PAGES * PAGE_SLOTS + 1;
        let keys: Vec<_> = (0..count)
            .map(|n| slab.insert((n, token.clone())))
            .collect();
        let clone = slab.clone();
        slab[keys[1000]].0 = 0;
        assert_eq!(Arc::strong_count(&token), 1 + count + PAGE_SLOTS);
        assert!(clone.values().map(|(n, _)| *n).eq(0..count));
        assert!(slab.keys().eq(keys.iter().copied()) && slab[keys[1000]].0 == 0);
    }

    proptest! {
        #![proptest_config(crate::cluster::fixture::seeded(64))]

        #[test]
        fn they_behave_as_the_plain_collections_and_their_clones_stay_as_they_were(
            steps in prop::collection::vec((0..8, any::<prop::sample::Index>()), 0..300),
        ) {
            let mut shared = (Slab::<DefaultKey, usize>::default(), Map::default());
            let mut plain = (SlotMap::new(), FxHashMap::default());
            let (mut keys, mut clones) = (vec![DefaultKey::null()], Vec::new());
            for (value, (step, which)) in steps.into_iter().enumerate() {
                let key = *which.get(&keys);
                match step {
                    0..4 => {
                        let key = plain.0.insert(value);
                        prop_assert_eq!(shared.0.insert(value), key);
                        prop_assert_eq!(shared.1.insert(key, value), plain.1.insert(key, value));
                        keys.push(key);
                    }
                    4..6 => {
                        prop_assert_eq!(shared.0.remove(key), plain.0.remove(key));
                        prop_assert_eq!(shared.1.remove(&key), plain.1.remove(&key));
                    }
                    6 => {
                        let held = [shared.0.get_mut(key), shared.1.get_mut(&key), plain.0.get_mut(key), plain.1.get_mut(&key)];
                        held.into_iter().flatten().for_each(|held| *held = value);
                    }
                    _ => clones.push((shared.clone(), plain.clone())),
                }
            }
            for (shared, plain) in clones.into_iter().chain([(shared, plain)]) {
                prop_assert!(shared.0.iter().eq(&plain.0) && shared.0.len() == plain.0.len());
                prop_assert!(keys.iter().all(|key| shared.1.get(key) == plain.1.get(key)));
            }
        }
    }
}
