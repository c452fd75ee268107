fn main() -> anyhow::Result<()> {
    tarn_terraform::serve()
}
