# What the notebooks of formats 1 to 3 called their arms, which those folders did not record.
vanilla:
  - plain training
  - Plain training saw every training image in each epoch, in a random order.
curriculum:
  - the agreement curriculum
  - The agreement curriculum began with the images on which the readers agreed most, and each later
    stage added those of the next level of agreement (Wei et al. 2021).
vanilla_matched:
  - plain training for as many steps
  - Plain training for as many steps had the curriculum's stages and steps, but drew every epoch from
    all the training images.
random:
  - stages in a random order
  - Stages in a random order had as many images in each stage as the curriculum, but chose them at
    random.
random_by_class:
  - random stages with the same classes
  - Random stages with the same classes also had as many images of each class in each stage as the
    curriculum.
vog:
  - ordering by VoG
  - Ordering by VoG showed every image once an epoch, with the easy ones likely to come first, going
    by the network's own score of difficulty, the variance of gradients (VoG; Zhou et al. 2023).
anti_vog: [ordering by VoG reversed, VoG reversed put the hardest images first.]
vog_shuffled: [ordering by shuffled VoG, Shuffled VoG dealt the scores out at random within classes.]
# These are known only within a condition.
in a condition:
  paced:
    - pacing by agreement
    - Pacing by agreement, here FUNCTION pacing (Wu et al. 2021), drew each batch from a growing
      share of the images with the most agreement.
  paced_random: [pacing at random, Pacing at random did the same in a random order.]
  dropped: [dropping the disputed images, Dropping the disputed images left out the lowest level of agreement.]
  soft_labels: [training on soft labels, Training on soft labels aimed at the shares of the votes.]
  self_paced: [self-paced learning, Self-paced learning drew from the images with the lowest loss.]
# What a bundled study file said of its data, and the same with how the labels were made.
of the data:
  ? The images are CT crops of lung nodules, 40 mm across. Votes are radiologists' opinions of
    malignancy, from LIDC-IDRI (Armato et al. 2011). What stands in for a difficulty score is one
    reader's rating of subtlety.
  : The images are CT crops of lung nodules, 40 mm across, from LIDC-IDRI (Armato et al. 2011). Three
    or four radiologists rated each for malignancy from 1 to 5, and a 3 counts as unsure. Its label is
    the side of 3 on which their median falls, and nodules with a median of 3 were left out.
