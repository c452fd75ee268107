//! A line for each tenant, served in order of who has had the least for its weight.
//!
//! A tenant that was away saves up only a little, and one that was alone owes nothing for it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use tarn_format::TenantId;

use super::{Priority, Share};

/// After this many urgent items of a tenant, one of its others goes.
const URGENT_IN_A_ROW: u32 = 16;
/// Fewer accounts than this are not worth tidying.
const TIDY_FROM: usize = 64;

pub struct FairQueue<T> {
    accounts: BTreeMap<TenantId, Account<T>>,
    /// The tenants with items, by their counts.
    waiting: BTreeSet<(u64, TenantId)>,
    /// The highest count at which a tenant has been served.
    front: u64,
    /// How far behind the front a tenant starts.
    credit: u64,
    tidy_at: usize,
}

struct Account<T> {
    count: u64,
    urgent: VecDeque<T>,
    ordinary: VecDeque<T>,
    urgent_in_a_row: u32,
}

impl<T> Account<T> {
    fn is_empty(&self) -> bool {
        self.urgent.is_empty() && self.ordinary.is_empty()
    }
}

impl<T> FairQueue<T> {
    /// A standard tenant that has been away may use `credit` ahead of those who wait. The unit is the caller's.
    pub fn new(credit: u64) -> Self {
        let credit = Priority::Standard.count(credit);
        Self { accounts: BTreeMap::new(), waiting: BTreeSet::new(), front: credit, credit, tidy_at: TIDY_FROM }
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Whether a tenant has nothing queued, and has had less than those who were served last.
    pub fn is_owed(&self, tenant: TenantId) -> bool {
        self.accounts.get(&tenant).is_none_or(|account| account.is_empty() && account.count < self.front)
    }

    /// A tenant's items leave in the order in which they came.
    pub fn push(&mut self, tenant: TenantId, item: T) {
        self.join(tenant).ordinary.push_back(item);
    }

    /// Goes ahead of the tenant's own ordinary items, and of nobody else's.
    pub fn push_urgent(&mut self, tenant: TenantId, item: T) {
        self.join(tenant).urgent.push_back(item);
    }

    /// The caller charges for it once it knows the cost.
    pub fn pop(&mut self) -> Option<T> {
        let &(count, tenant) = self.waiting.first()?;
        self.front = self.front.max(count);
        let account = self.accounts.get_mut(&tenant).expect("a waiting tenant has an account");
        let may_pass = account.urgent_in_a_row < URGENT_IN_A_ROW || account.ordinary.is_empty();
        let urgent = may_pass.then(|| account.urgent.pop_front()).flatten();
        account.urgent_in_a_row = if urgent.is_some() { URGENT_IN_A_ROW.min(account.urgent_in_a_row + 1) } else { 0 };
        let item = urgent.or_else(|| account.ordinary.pop_front());
        if account.is_empty() {
            self.waiting.pop_first();
        }
        item
    }

    pub fn charge(&mut self, Share { tenant, priority }: Share, cost: u64) {
        let account = self.account(tenant);
        let (before, after) = (account.count, account.count + priority.count(cost));
        account.count = after;
        if self.waiting.remove(&(before, tenant)) {
            self.waiting.insert((after, tenant));
        }
    }

    fn join(&mut self, tenant: TenantId) -> &mut Account<T> {
        let count = self.account(tenant).count;
        self.waiting.insert((count, tenant));
        self.accounts.get_mut(&tenant).expect("it has just been opened")
    }

    fn account(&mut self, tenant: TenantId) -> &mut Account<T> {
        let least = self.front - self.credit;
        if self.accounts.len() >= self.tidy_at {
            self.accounts.retain(|_, account| !account.is_empty() || account.count > least);
            self.tidy_at = TIDY_FROM.max(2 * self.accounts.len());
        }
        let open = || Account { count: 0, urgent: VecDeque::new(), ordinary: VecDeque::new(), urgent_in_a_row: 0 };
        let account = self.accounts.entry(tenant).or_insert_with(open);
        if account.is_empty() {
            account.count = account.count.max(least);
        }
        account
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fair::share;

    /// Serves items that each cost 10 and come straight back. Returns how often each of three tenants was served.
    fn serve(queue: &mut FairQueue<Share>, times: usize) -> [usize; 3] {
        let mut served = [0; 3];
        for _ in 0..times {
            let share = queue.pop().unwrap();
            served[share.tenant.0 as usize] += 1;
            queue.charge(share, 10);
            queue.push(share.tenant, share);
        }
        served
    }

    #[test]
    fn shares_follow_weights_and_neither_absence_nor_solitude_counts() {
        let mut queue = FairQueue::new(10);
        (0..32).for_each(|_| queue.push(TenantId(0), share(0, Priority::Bulk)));
        assert_eq!(serve(&mut queue, 1000), [1000, 0, 0]);
        queue.push(TenantId(1), share(1, Priority::Standard));
        queue.push(TenantId(2), share(2, Priority::Critical));
        let served = serve(&mut queue, 2100);
        assert!(served.iter().zip([100, 400, 1600]).all(|(got, due)| got.abs_diff(due) <= 5), "{served:?}");
    }

    #[test]
    fn urgent_items_go_first_but_starve_nothing() {
        let mut queue = FairQueue::new(10);
        queue.push(TenantId(1), false);
        (0..100).for_each(|_| queue.push_urgent(TenantId(1), true));
        let order: Vec<_> = std::iter::from_fn(|| queue.pop()).collect();
        assert_eq!((order.len(), order.iter().position(|is_urgent| !is_urgent)), (101, Some(16)));
    }

    #[test]
    fn tenants_that_have_left_are_forgotten() {
        let mut queue = FairQueue::new(10);
        queue.push(TenantId(0), share(0, Priority::Standard));
        for tenant in 1..10_000 {
            queue.charge(share(tenant, Priority::Standard), 1);
            serve(&mut queue, 1);
        }
        assert!(queue.accounts.len() <= TIDY_FROM);
    }
}
