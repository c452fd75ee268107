//! Prints the TPC-H query templates as a JSON array, for the benchmark. They come with the data generator's library.

fn main() {
    let templates: Vec<_> = (1..).map_while(tpchgen::q_and_a::queries::query).collect();
    println!("{}", serde_json::json!(templates));
}
