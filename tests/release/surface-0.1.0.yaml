exports:
  skytree.Run: ''
  skytree.SkytreeError: ''
  skytree.inject: ''
  skytree.open: ''
  skytree.run: ''
  maxtree_gpu.MAX_PIXELS: ''
  maxtree_gpu.AlphaTree: ''
  maxtree_gpu.Branches: ''
  maxtree_gpu.ComponentTree: ''
  maxtree_gpu.DeviceError: ''
  maxtree_gpu.MaxTree: ''
  maxtree_gpu.Tree: ''
  maxtree_gpu.alpha_tree: ''
  maxtree_gpu.area_closing: ''
  maxtree_gpu.area_opening: ''
  maxtree_gpu.convolve: ''
  maxtree_gpu.max_tree: ''
  maxtree_gpu.min_tree: ''
  maxtree_gpu.to_device: ''
  maxtree_gpu.to_host: ''
  maxtree_gpu.tree_of_shapes: ''
  maxtree_gpu.cuda.Plan: ''
  maxtree_gpu.cuda.available: ''
  maxtree_gpu.cuda.backend: ''
  maxtree_gpu.cuda.card_bytes: ''
  maxtree_gpu.cuda.cards: ''
names:
  skytree.Run: ''
  skytree.SkytreeError: ''
  skytree.inject: config overrides= * tile= magnitudes= count= r50= seed=
  skytree.open: directory *
  skytree.run: config overrides= * out= client= device= quiet=
  maxtree_gpu.MAX_PIXELS: ''
  maxtree_gpu.AlphaTree: ''
  maxtree_gpu.Branches: ''
  maxtree_gpu.ComponentTree: ''
  maxtree_gpu.DeviceError: ''
  maxtree_gpu.MaxTree: ''
  maxtree_gpu.Tree: ''
  maxtree_gpu.alpha_tree: image * device= threads=
  maxtree_gpu.area_closing: image min_area * connectivity= device= threads=
  maxtree_gpu.area_opening: image min_area * connectivity= device= threads=
  maxtree_gpu.convolve: image taps * device=
  maxtree_gpu.max_tree: image * connectivity= floor= device= threads=
  maxtree_gpu.min_tree: image * connectivity= device= threads=
  maxtree_gpu.to_device: array device= *
  maxtree_gpu.to_host: array *
  maxtree_gpu.tree_of_shapes: image border= * device= threads=
  maxtree_gpu.cuda.Plan: ''
  maxtree_gpu.cuda.available: '*'
  maxtree_gpu.cuda.backend: plan= *
  maxtree_gpu.cuda.card_bytes: '*'
  maxtree_gpu.cuda.cards: '*'
  skytree.demo.write_survey: directory * size= overlap= seed=
  skytree.demo_bands.write_bands: directory * size= seed=
  cuda.backend().stream: function images *
  cuda.Plan(): '* merge= pruned= atomic= column_height= tile= brick='
  run.catalog: ''
  run.cutout: source size= kind= *
  run.directory: ''
  run.failed: ''
  run.forced: ''
  run.image: tile= kind= *
  run.plot: ''
  run.record: ''
  run.segmentation: tile= *
  run.summary: '*'
  run.tiles: ''
  run.plot.colours: blue middle red rows= * flux= ax=
  run.plot.counts: rows= * ax=
  run.plot.cutouts: rows size= kind= * label=
  run.plot.image: tile= kind= * x= y= ax=
  run.plot.p_star: rows= * ax=
  run.plot.psf: tile= * ax=
  run.plot.segments: tile= * x= y= ax=
  run.plot.sizes: rows= * ax=
  run.plot.sky: rows= * ax=
  run.plot.sources: tile= rows= * x= y= ax=
  run.plot.tiles: column= * ax=
  run.plot.tree: source size= * figure=
  max_tree.branches: '* min_peak= min_contrast= fractions='
  max_tree.connectivity: ''
  max_tree.device: ''
  max_tree.filter: keep *
  max_tree.floor: ''
  max_tree.labels: nodes *
  max_tree.merge: ''
  max_tree.node_of_pixel: ''
  max_tree.nodes: ''
  max_tree.parent: ''
  max_tree.root: ''
  max_tree.shape: ''
  max_tree.sum: image *
  max_tree.nodes.area: ''
  max_tree.nodes.bbox: ''
  max_tree.nodes.centroid: ''
  max_tree.nodes.contrast: ''
  max_tree.nodes.covariance: ''
  max_tree.nodes.flux: ''
  max_tree.nodes.level: ''
  max_tree.nodes.parent: ''
  max_tree.nodes.peak: ''
  min_tree.connectivity: ''
  min_tree.device: ''
  min_tree.filter: keep *
  min_tree.labels: nodes *
  min_tree.merge: ''
  min_tree.node_of_pixel: ''
  min_tree.nodes: ''
  min_tree.parent: ''
  min_tree.root: ''
  min_tree.shape: ''
  min_tree.sum: image *
  min_tree.nodes.area: ''
  min_tree.nodes.bbox: ''
  min_tree.nodes.centroid: ''
  min_tree.nodes.contrast: ''
  min_tree.nodes.covariance: ''
  min_tree.nodes.flux: ''
  min_tree.nodes.level: ''
  min_tree.nodes.parent: ''
  min_tree.nodes.peak: ''
  alpha_tree.cut: alpha *
  alpha_tree.device: ''
  alpha_tree.filter: keep *
  alpha_tree.labels: nodes *
  alpha_tree.node_of_pixel: ''
  alpha_tree.nodes: ''
  alpha_tree.root: ''
  alpha_tree.shape: ''
  alpha_tree.sum: image *
  alpha_tree.nodes.area: ''
  alpha_tree.nodes.bbox: ''
  alpha_tree.nodes.centroid: ''
  alpha_tree.nodes.covariance: ''
  alpha_tree.nodes.level: ''
  alpha_tree.nodes.parent: ''
  tree_of_shapes.device: ''
  tree_of_shapes.filter: keep *
  tree_of_shapes.labels: nodes *
  tree_of_shapes.node_of_pixel: ''
  tree_of_shapes.nodes: ''
  tree_of_shapes.root: ''
  tree_of_shapes.shape: ''
  tree_of_shapes.sum: image *
  tree_of_shapes.nodes.area: ''
  tree_of_shapes.nodes.bbox: ''
  tree_of_shapes.nodes.centroid: ''
  tree_of_shapes.nodes.covariance: ''
  tree_of_shapes.nodes.level: ''
  tree_of_shapes.nodes.parent: ''
  branches.area: ''
  branches.area_at: ''
  branches.bbox: ''
  branches.centroid: ''
  branches.contrast: ''
  branches.covariance: ''
  branches.flux: ''
  branches.node: ''
  branches.peak: ''
  branches.peak_pixel: ''
  branches.saddle: ''
  branches.x: ''
  branches.xx: ''
  branches.xy: ''
  branches.y: ''
  branches.yy: ''
options:
  skytree: ''
  --help: ''
  --version: ''
  skytree demo: ''
  demo --help: ''
  demo --traceback: ''
  demo --out: ''
  demo --device auto: ''
  demo --device cpu: ''
  demo --device cuda: ''
  demo --workers: ''
  demo --set: ''
  demo --quiet: ''
  skytree run: ''
  run --help: ''
  run --traceback: ''
  run --out: ''
  run --device auto: ''
  run --device cpu: ''
  run --device cuda: ''
  run --workers: ''
  run --set: ''
  run --quiet: ''
  skytree init: ''
  init --help: ''
  init --traceback: ''
  init --from: ''
  skytree check: ''
  check --help: ''
  check --traceback: ''
  check --set: ''
  skytree inject: ''
  inject --help: ''
  inject --traceback: ''
  inject --tile: ''
  inject --magnitudes: ''
  inject --count: ''
  inject --r50: ''
  inject --seed: ''
  inject --out: ''
  inject --device auto: ''
  inject --device cpu: ''
  inject --device cuda: ''
  inject --set: ''
  skytree doctor: ''
  doctor --help: ''
  doctor --traceback: ''
keys:
  tiles: ''
  version: ''
  bands: ''
  cube: ''
  detection: ''
  psf: ''
  photometry: ''
  output: ''
  compute: ''
  input.image: ''
  input.name: ''
  input.hdu: ''
  input.plane: ''
  input.weight: ''
  input.weight_hdu: ''
  input.weight_type: ''
  input.mask: ''
  input.mask_hdu: ''
  input.mask_bits: ''
  input.saturated_bits: ''
  input.zero_is_blank: ''
  input.gain: ''
  input.saturation: ''
  input.zeropoint: ''
  input.mjd: ''
  input.header: ''
  detection.false_per_megapixel: ''
  detection.band: ''
  psf.fwhm: ''
  psf.image: ''
  photometry.apertures: ''
  photometry.positions: ''
  output.directory: ''
  output.parquet: ''
  output.report: ''
  output.check_images: ''
  output.regions: ''
  output.ldac: ''
  compute.device: ''
  compute.workers: ''
  compute.chunk_size: ''
  compute.scheduler: ''
  output.check_images segmentation: ''
  output.check_images sky: ''
  output.check_images noise: ''
  output.check_images significance: ''
  output.check_images residual: ''
  output.check_images depth: ''
  output.check_images mask: ''
flags:
  BLENDED: 1
  SATURATED: 2
  MASKED: 4
  EDGE: 8
  COSMIC_RAY: 16
  SPIKE: 32
  KNOT: 64
  DUPLICATE: 128
  DIFFUSE: 256
  UNCOVERED: 512
  NO_STARS: 1024
catalog columns:
  id: i8
  parent_id: i8
  segment: i4
  tile: str
  mjd: f8 d
  ra: f8 deg
  dec: f8 deg
  raerr: f4 arcsec
  decerr: f4 arcsec
  position_angle: f4 deg
  is_primary: b1
  flags: i4
  x: f8 pix
  y: f8 pix
  xerr: f4 pix
  yerr: f4 pix
  p_star: f4
  class: str
  snr: f4
  area: i4 pix2
  a: f4 pix
  b: f4 pix
  theta: f4 deg
  fwhm: f4 pix
  r50: f4 pix
  r90: f4 pix
  kron_radius: f4 pix
  petro_radius: f4 pix
  blendedness: f4
  sersic_radius: f4 pix
  sersic_index: f4
  sersic_e1: f4
  sersic_e2: f4
  spread: f4
  spread_error: f4
  filter_fwhm: f4 pix
  peak: f4
  contrast: f4
  branch_area: f4 pix2
  branch_ellipticity: f4
  area_ratio: f4
  flux_total: f8 ct
  fluxerr_total: f8 ct
  mag_total: f4 mag
  magerr_total: f4 mag
  flux_auto: f8 ct
  fluxerr_auto: f8 ct
  mag_auto: f4 mag
  magerr_auto: f4 mag
  flux_petro: f8 ct
  fluxerr_petro: f8 ct
  mag_petro: f4 mag
  magerr_petro: f4 mag
  flux_iso: f8 ct
  fluxerr_iso: f8 ct
  mag_iso: f4 mag
  magerr_iso: f4 mag
  flux_psf: f8 ct
  fluxerr_psf: f8 ct
  mag_psf: f4 mag
  magerr_psf: f4 mag
  flux_aper1: f8 ct
  fluxerr_aper1: f8 ct
  mag_aper1: f4 mag
  magerr_aper1: f4 mag
  apcor1: f4
  flux_aper2: f8 ct
  fluxerr_aper2: f8 ct
  mag_aper2: f4 mag
  magerr_aper2: f4 mag
  apcor2: f4
  zeropoint: f8 mag
  flux_total_r: f8 ct
  fluxerr_total_r: f8 ct
  mag_total_r: f4 mag
  magerr_total_r: f4 mag
  flux_psf_r: f8 ct
  fluxerr_psf_r: f8 ct
  mag_psf_r: f4 mag
  magerr_psf_r: f4 mag
  flux_auto_r: f8 ct
  fluxerr_auto_r: f8 ct
  mag_auto_r: f4 mag
  magerr_auto_r: f4 mag
  flux_aper1_r: f8 ct
  fluxerr_aper1_r: f8 ct
  mag_aper1_r: f4 mag
  magerr_aper1_r: f4 mag
  apcor1_r: f4
  flux_aper2_r: f8 ct
  fluxerr_aper2_r: f8 ct
  mag_aper2_r: f4 mag
  magerr_aper2_r: f4 mag
  apcor2_r: f4
  flags_r: i4
  zeropoint_r: f8 mag
  flux_total_g: f8 ct
  fluxerr_total_g: f8 ct
  mag_total_g: f4 mag
  magerr_total_g: f4 mag
  flux_psf_g: f8 ct
  fluxerr_psf_g: f8 ct
  mag_psf_g: f4 mag
  magerr_psf_g: f4 mag
  flux_auto_g: f8 ct
  fluxerr_auto_g: f8 ct
  mag_auto_g: f4 mag
  magerr_auto_g: f4 mag
  flux_aper1_g: f8 ct
  fluxerr_aper1_g: f8 ct
  mag_aper1_g: f4 mag
  magerr_aper1_g: f4 mag
  apcor1_g: f4
  flux_aper2_g: f8 ct
  fluxerr_aper2_g: f8 ct
  mag_aper2_g: f4 mag
  magerr_aper2_g: f4 mag
  apcor2_g: f4
  flags_g: i4
  zeropoint_g: f8 mag
tiles columns:
  tile: str
  status: str
  file: str
  hdu: i4
  width: i4 pix
  height: i4 pix
  ra: f8 deg
  dec: f8 deg
  pixel_scale: f8 arcsec
  mjd: f8 d
  unit: str
  zeropoint: f8 mag
  gain: f8
  fwhm: f8 pix
  seeing: f8 arcsec
  sky: f8 ct
  noise: f8 ct
  depth: f8 ct
  depth_mag: f8 mag
  threshold: f8
  usable_pixels: i8
  usable_area: f8 arcmin2
  psf_stars: i4
  rows: i4
  primary: i4
  stars: i4
  galaxies: i4
  notes: str
  file_r: str
  mjd_r: f8 d
  unit_r: str
  zeropoint_r: f8 mag
  fwhm_r: f8 pix
  seeing_r: f8 arcsec
  sky_r: f8 ct
  noise_r: f8 ct
  depth_r: f8 ct
  depth_mag_r: f8 mag
  psf_stars_r: i4
  file_g: str
  mjd_g: f8 d
  unit_g: str
  zeropoint_g: f8 mag
  fwhm_g: f8 pix
  seeing_g: f8 arcsec
  sky_g: f8 ct
  noise_g: f8 ct
  depth_g: f8 ct
  depth_mag_g: f8 mag
  psf_stars_g: i4
forced columns:
  id: str
  tile: str
  band: str
  mjd: f8 d
  ra: f8 deg
  dec: f8 deg
  x: f8 pix
  y: f8 pix
  source_id: i8
  snr: f4
  flux_limit: f8 ct
  mag_limit: f4 mag
  blendedness: f4
  flux_total: f8 ct
  fluxerr_total: f8 ct
  mag_total: f4 mag
  magerr_total: f4 mag
  flux_psf: f8 ct
  fluxerr_psf: f8 ct
  mag_psf: f4 mag
  magerr_psf: f4 mag
  flux_auto: f8 ct
  fluxerr_auto: f8 ct
  mag_auto: f4 mag
  magerr_auto: f4 mag
  flux_aper1: f8 ct
  fluxerr_aper1: f8 ct
  mag_aper1: f4 mag
  magerr_aper1: f4 mag
  apcor1: f4
  flux_aper2: f8 ct
  fluxerr_aper2: f8 ct
  mag_aper2: f4 mag
  magerr_aper2: f4 mag
  apcor2: f4
  flags: i4
  zeropoint: f8 mag
cube columns:
  id: i8
  segment: i4
  tile: str
  mjd: f8 d
  ra: f8 deg
  dec: f8 deg
  spectral_centre: f8 km / s
  spectral_width: f8 km / s
  is_primary: b1
  flags: i4
  x: f8 pix
  y: f8 pix
  channel: f8
  snr: f4
  contrast: f4
  voxels: i8
  a: f4 pix
  b: f4 pix
  theta: f4 deg
  flux_total: f8 K km / s
  fluxerr_total: f8 K km / s
  flux_sum: f8 K
  fluxerr_sum: f8 K
  flux_peak: f8 K
cube tiles columns:
  tile: str
  status: str
  file: str
  hdu: i4
  width: i4 pix
  height: i4 pix
  ra: f8 deg
  dec: f8 deg
  pixel_scale: f8 arcsec
  mjd: f8 d
  unit: str
  zeropoint: f8 mag
  gain: f8
  fwhm: f8 pix
  seeing: f8 arcsec
  sky: f8 K
  noise: f8 K
  depth: f8 K
  depth_mag: f8 mag
  threshold: f8
  usable_pixels: i8
  usable_area: f8 arcmin2
  psf_stars: i4
  rows: i4
  primary: i4
  stars: i4
  galaxies: i4
  notes: str
  channels: i4
  unit_spectral: str
inject columns:
  mag: f8
  flux: f8
  injected: i8
  recovered: i8
  completeness: f8
  flux_bias: f8
  flux_scatter: f8
  as_star: f8
