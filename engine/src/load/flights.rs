//! The flights that are under way in one cache.
//!
//! Each bucket holds a tree that is never changed: a claim or a removal copies the path to one node
//! and swaps the root. So nothing takes a lock, any number of flights fit, and an idle table holds
//! no memory but its buckets.

use std::sync::{Arc, OnceLock};

use super::Flight;
use super::state::Serial;
use crate::raw::shared::AtomicArc;
use crate::store::Store;
use crate::sync::atomic::Ordering::SeqCst;
use crate::sync::atomic::fence;

/// A digital search tree: each level branches on the next bit of a flight's route.
#[derive(Clone)]
pub(crate) struct Node {
    flight: Arc<Flight>,
    children: [Option<Arc<Node>>; 2],
}

/// What a writer saw when it cut off a flight. It may have the last reference to a user's key.
pub(crate) type Cut = Option<Arc<Node>>;

fn side(route: u64, depth: u32) -> usize {
    (route.rotate_right(depth) & 1) as usize
}

impl Node {
    /// The flights on the way to where `route` leads.
    #[inline]
    fn path(root: Option<&Arc<Self>>, route: u64) -> impl Iterator<Item = &Arc<Flight>> {
        let root = root.map(|root| (root, 0));
        std::iter::successors(root, move |&(node, depth)| {
            Some((node.children[side(route, depth)].as_ref()?, depth + 1))
        })
        .map(|(node, _)| &node.flight)
    }

    #[inline]
    fn with(node: Option<&Arc<Self>>, flight: &Arc<Flight>, depth: u32) -> Arc<Self> {
        let Some(node) = node else {
            return Arc::new(Self { flight: Arc::clone(flight), children: [None, None] });
        };
        let (mut copy, side) = (Self::clone(node), side(flight.route, depth));
        copy.children[side] = Some(Self::with(node.children[side].as_ref(), flight, depth + 1));
        Arc::new(copy)
    }

    /// This tree without `flight`, which must be in it. A flight from further down takes its place.
    fn without(&self, flight: &Arc<Flight>, depth: u32) -> Option<Arc<Self>> {
        let (side, gone, stays) = if Arc::ptr_eq(&self.flight, flight) {
            let side = self.children.iter().position(Option::is_some)?;
            let heir = &self.children[side].as_ref()?.flight;
            (side, heir, heir)
        } else {
            (side(flight.route, depth), flight, &self.flight)
        };
        let mut copy = Self { flight: Arc::clone(stays), children: self.children.clone() };
        copy.children[side] = self.children[side].as_ref().and_then(|child| child.without(gone, depth + 1));
        Some(Arc::new(copy))
    }
}

pub(crate) struct Flights {
    buckets: OnceLock<Box<[AtomicArc<Node>]>>,
    len: usize,
}

/// What came of a claim.
pub(super) enum Claim {
    Leader(Arc<Flight>),
    Follower(Arc<Flight>),
}

impl Flights {
    /// The buckets are made on first use, and are few enough to come out of the budget's margin.
    pub(crate) fn new(budget: usize, writers: usize) -> Self {
        let flights = Self { buckets: OnceLock::new(), len: (256 * writers).min(budget >> 14).max(1) };
        if cfg!(floodwall_loom) {
            flights.bucket(0); // Loom must see them made before they are shared.
        }
        flights
    }

    #[inline]
    pub(super) fn route(store: &Store, hash: u64) -> u64 {
        hash ^ u64::from(store.index.owner).wrapping_mul(0x9E37_79B9_7F4A_7C15)
    }

    #[inline]
    fn bucket(&self, route: u64) -> &AtomicArc<Node> {
        let buckets = self.buckets.get_or_init(|| (0..self.len).map(|_| AtomicArc::default()).collect());
        &buckets[floodwall_policies::reduce((route >> 32) as u32, buckets.len())]
    }

    /// The flights of `store` that may be for the key with `route`.
    #[inline]
    fn candidates<'a>(
        root: Option<&'a Arc<Node>>,
        store: &Store,
        route: u64,
    ) -> impl Iterator<Item = &'a Arc<Flight>> + use<'a> {
        let store = Serial::of(store);
        Node::path(root, route).filter(move |flight| flight.route == route && flight.store == store)
    }

    /// Finds the live flight that `is_for_key`, or else starts the one that `make` makes.
    pub(super) fn claim(
        &self,
        store: &Store,
        route: u64,
        is_for_key: impl Fn(&Flight) -> bool,
        make: impl Fn() -> Arc<Flight>,
    ) -> Claim {
        let (bucket, mut made) = (self.bucket(route), None);
        loop {
            let root = bucket.load();
            if let Some(flight) = Self::candidates(root.as_ref(), store, route)
                .find(|flight| flight.is_live(store) && is_for_key(flight))
            {
                return Claim::Follower(Arc::clone(flight));
            }
            let flight = made.take().unwrap_or_else(&make);
            if bucket.replace(root.as_ref(), Some(Node::with(root.as_ref(), &flight, 0))) {
                fence(SeqCst); // Pairs with the fence in `cut_off`.
                return Claim::Leader(flight);
            }
            made = Some(flight);
        }
    }

    /// Takes a flight out, unless that has been done.
    pub(super) fn remove(&self, flight: &Arc<Flight>) {
        let bucket = self.bucket(flight.route);
        while let Some(root) = bucket
            .load()
            .filter(|root| Node::path(Some(root), flight.route).any(|held| Arc::ptr_eq(held, flight)))
        {
            if bucket.replace(Some(&root), root.without(flight, 0)) {
                return;
            }
        }
    }

    /// Cuts off the flights of all keys with `hash`. The caller has just changed the store.
    #[inline(never)]
    pub(crate) fn cut_off(&self, store: &Store, hash: u64) -> Cut {
        fence(SeqCst); // Pairs with the fence in `claim`.
        let route = Self::route(store, hash);
        let root = self.bucket(route).load();
        Self::candidates(root.as_ref(), store, route).for_each(|flight| flight.cut_off());
        root
    }
}
