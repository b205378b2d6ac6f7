use std::fs;

fn main() {
    for folder in 0..20 {
        let folder = format!("tree/project/src/module{folder}");
        fs::create_dir_all(&folder).unwrap();
        for file in 0..25 {
            fs::write(format!("{folder}/file{file}.{}", ["c", "h", "o"][file % 3]), "").unwrap();
        }
    }
    let found: usize = (0..850).map(|_| glob::glob("tree/**/*.h").unwrap().count()).sum();
    println!("{found}");
}
