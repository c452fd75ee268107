use std::collections::HashMap;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::{DIRECTORY, block_key};

const ROWS: usize = 4000;
const QUERIES: usize = 40;
const K: usize = 10;

/// Clusters in `inner` dimensions, spread over `outer` and moved by `offset`.
fn points(inner: usize, outer: usize, offset: f32) -> Vec<Vec<f32>> {
    let mut random = SmallRng::seed_from_u64(inner as u64);
    let mut vectors = |count: usize, length: usize| -> Vec<Vec<f32>> {
        (0..count).map(|_| (0..length).map(|_| random.random_range(-1.0..1.0)).collect()).collect()
    };
    let (centres, axes) = (vectors(20, inner), vectors(outer, inner));
    let point = |(noise, centre): (Vec<f32>, &Vec<f32>)| {
        axes.iter().map(|axis| offset + tarn_simd::dot(axis, &noise) + tarn_simd::dot(axis, centre)).collect()
    };
    vectors(ROWS + QUERIES, inner).into_iter().zip(centres.iter().cycle()).map(point).collect()
}

/// The share of the true neighbours whose bounds let a search find them, and the share of all rows that it would fetch.
fn recall_and_work(metric: Metric, points: &[Vec<f32>], depth: usize) -> (f32, f32) {
    let ((rows, queries), mut blocks) = (points.split_at(ROWS), HashMap::new());
    let mut builder = Builder::new(metric, rows[0].len());
    (0..).zip(rows).for_each(|(row, vector)| builder.add(row, vector));
    let read: Rows = &|ids, visit| ids.iter().try_for_each(|id| visit(*id, &rows[*id as usize]));
    let mut keep = |key: &[u8], block: &[u8]| {
        blocks.insert(key.to_vec(), block.to_vec());
        Ok(())
    };
    builder.finish(read, &|| Ok(()), &mut keep).unwrap();
    let (mut found, mut fetched) = (0, 0);
    for query in queries {
        let mut distances: Vec<f64> = rows.iter().map(|row| metric.distance(row, query)).collect();
        let last = *distances.clone().select_nth_unstable_by(depth - 1, f64::total_cmp).1;
        let effort = Effort { factor: 1.0, least_share: 0.0 };
        let mut search = Search::new(&blocks[DIRECTORY], query, effort).unwrap().unwrap();
        for (number, block) in search.blocks(depth as u64).into_iter().enumerate() {
            let mut visit = |bound: f64, row: u64| {
                let distance = std::mem::replace(&mut distances[row as usize], f64::NAN);
                if block.max(bound) <= last {
                    (found, fetched) = (found + usize::from(distance <= last), fetched + 1);
                }
            };
            search.rows(number, &blocks[&block_key(number)[..]], &mut visit).unwrap();
        }
        assert!(distances.iter().all(|distance| distance.is_nan()), "a row is in no list");
    }
    (found as f32 / (QUERIES * depth) as f32, fetched as f32 / (QUERIES * ROWS) as f32)
}

#[test]
fn every_metric_finds_the_neighbours_among_few_rows() {
    for (inner, outer) in [(3, 3), (16, 100), (64, 192)] {
        for metric in [Metric::Euclidean, Metric::Cosine, Metric::InnerProduct, Metric::Manhattan] {
            let (recall, work) = recall_and_work(metric, &points(inner, outer, 0.0), K);
            assert!(recall >= 0.95 && work < 0.15, "{metric:?} in {outer}: found {recall}, fetched {work}");
        }
    }
}

#[test]
fn a_search_that_goes_beyond_its_own_cluster_misses_no_more() {
    let (recall, work) = recall_and_work(Metric::Cosine, &points(32, 192, 0.0), 320);
    assert!(recall >= 0.95 && work < 0.4, "found {recall}, fetched {work}");
}

#[test]
fn data_far_from_the_origin_is_searched_as_well() {
    let (recall, work) = recall_and_work(Metric::Euclidean, &points(16, 100, 1000.0), K);
    assert!(recall >= 0.95 && work < 0.05, "found {recall}, fetched {work}");
}

#[test]
fn placing_keeps_distances() {
    for dimensions in [1, 64, 65, 384, 960] {
        let (space, points) =
            (Space { metric: Metric::Euclidean, dimensions, radius: 1.0 }, points(2, dimensions, 0.0));
        let mut placed = Vec::new();
        assert!(space.place(&points[0], &mut placed) && space.place(&points[1], &mut placed));
        let (first, second) = placed.split_at(space.width());
        let ratio = tarn_simd::squared_distance(first, second) / tarn_simd::squared_distance(&points[0], &points[1]);
        assert!((ratio - 1.0).abs() < 1e-4, "{dimensions}: {ratio}");
    }
}
